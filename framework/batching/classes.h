// Sorts a request's ops into classes: the ops that could run as one batch if none needed another.
//
// Ops of different sizes share a class if they have the same weights, or if their operands come
// from the same classes. So the samples' values keep together, but apart from others of the same
// op.
#pragma once

#include "framework/batching/entries.h"

namespace ebb::detail {

using ClassId = std::uint32_t;

struct OpClass {
  EntryId example = 0;
  std::uint32_t outputs = 0;
  /// The positions of the operands that all its ops have in common.
  List<std::uint32_t> weights = {};
  /// Why its ops must run one by one, or null.
  const char* obstacle = nullptr;
  /// It depends on parameters and constants alone.
  bool invariant = false;
  /// It uses a weight or is a cell, so it is worth gathering its operands to make one batch.
  bool heavy = false;
  /// It is a cell, or multiplies by a parameter, which a loop keeps packed or on chip. Other
  /// recurrences do better without: their levels fuse with each other, and share memory.
  bool worth_a_loop = false;
  /// A light op gains less from a batch than gathering such operands would cost.
  bool large = false;
  /// Its ops may have different signatures, of one kin.
  bool mixed = false;
};

/// A value that an earlier entry has too. So a weight, or a large value that samples share, is the
/// same even if each of them transposes or scales it anew.
struct Repeat {
  EntryId entry = 0, original = 0;
};

struct Classes {
  static constexpr ClassId none = ~ClassId{0};
  /// Ops of one class whose operands come from the same outputs of the same classes. Most of what
  /// there is to find out about an op is found once for its pattern.
  struct Pattern {
    ClassId op_class = 0;
    List<std::uint32_t> awaited;  ///< the positions of the operands that decide when it runs
  };
  struct Member {
    EntryId head = 0;
    std::uint32_t pattern = 0;
  };

  List<OpClass> all;
  List<Pattern> patterns;
  List<Member> members;  ///< the ops but for repeats, in the request's order
  /// For each class, those that make its operands, perhaps more than once.
  List<List<ClassId>> needs;
  List<std::uint32_t> uses;  ///< by entry; being the loss counts as one
  List<Repeat> repeats;
};

/// Also points the entries' operands at the originals.
Classes classify(const Catalog& catalog, Entries& entries);

}  // namespace ebb::detail
