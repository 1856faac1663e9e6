// Sorts a request's ops into classes: the ops that could run as one batch if none needed another.
#pragma once

#include "framework/batching/entries.h"

namespace ebb::detail {

using ClassId = std::uint32_t;

struct OpClass {
  SignatureId signature = 0;
  /// Why its ops must run one by one, or null.
  const char* obstacle = nullptr;
  /// It depends on parameters and constants alone.
  bool invariant = false;
  /// It uses a weight or is a cell, so it is worth gathering its operands to make one batch.
  bool heavy = false;
};

struct Classes {
  static constexpr ClassId none = ~ClassId{0};

  explicit Classes(std::pmr::memory_resource* memory) : of(memory), original(memory) {}

  std::vector<OpClass> all;
  std::pmr::vector<ClassId> of;  ///< by entry; none for leaves and repeats
  /// For each class, those that make its operands, perhaps more than once.
  std::vector<std::vector<ClassId>> needs;
  /// By entry: itself, or an earlier invariant with the same value. So a weight is the same
  /// weight even if each sample transposes or scales it anew.
  std::pmr::vector<EntryId> original;
};

/// Also points the entries' operands at the originals.
Classes classify(const Catalog& catalog, Entries& entries);

}  // namespace ebb::detail
