// The border between code that runs on any processor and the kernels of one instruction set.
// Only plain data and plain functions cross it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include "devices/primitives/primitives.h"

namespace ebb::detail {

class ThreadPool;
struct TileProgram;

/// Memory that is about to be used: `rows` runs of `bytes`, which start `pitch` apart.
struct Stretch {
  const std::byte* start;
  std::size_t bytes;
  std::size_t rows = 1, pitch = 0;
};

/// The arguments of one run of a kernel.
struct Call {
  void* const* operands;
  void* workspace;
  ThreadPool& pool;
  /// Memory of later kernels, which a compute-bound kernel may prefetch. An empty Stretch ends it.
  const Stretch* upcoming = nullptr;
  /// If set, where the kernel keeps its weights from run to run, and whether they are there.
  void* kept_weights = nullptr;
  bool are_weights_kept = false;
};

template <class Description>
struct Routine {
  void (*run)(const Description&, const Call&) = nullptr;
  /// Null if it needs none.
  std::size_t (*workspace_bytes)(const Description&, int threads) = nullptr;
  /// For Call::kept_weights. Null if it keeps none.
  std::size_t (*kept_bytes)(const Description&, int threads) = nullptr;
};

/// The kernels for one element type.
struct TypedRoutines {
  std::tuple<Routine<TileProgram>, Routine<Reduction>, Routine<Product>, Routine<Softmax>,
             Routine<Indexing>, Routine<Convolution>, Routine<Pooling>, Routine<Elimination>,
             Routine<TriangularSolve>, Routine<Segments>, Routine<RaggedProduct>,
             Routine<Attention>>
      by_primitive;
  Routine<Decomposition> cholesky;
  /// Packs a product's B into the workspace. It asks for no workspace if packing would not pay.
  Routine<Product> pack_right;
  /// A product, of any `m`, that reads B from the workspace that pack_right filled.
  Routine<Product> packed_product;
  /// For the module of spectral/: a product on the caller's thread, and the elements of workspace
  /// that one needs whose sizes are at most `longest`.
  void (*multiply)(const RaggedProduct::Member&, const void* a, const void* b, void* c,
                   bool accumulate, void* workspace);
  std::size_t (*multiply_workspace)(std::int64_t longest);
  void (*update)(const Update&, ThreadPool&);
  void (*sweep)(const FlatSweep&, ThreadPool&);
  void (*fill_random)(const RandomFill&, void* to, ThreadPool&);
};

struct Routines {
  TypedRoutines f32, f64;
  Routine<TileProgram> integer_program;
  Routine<Reduction> integer_reduction;
  std::tuple<Routine<CodedProduct>, Routine<Decoding>, Routine<Append>, Routine<StoredAttention>,
             Routine<ByteProduct>>
      of_any_type;

  /// These fail for a type that has no kernels.
  const TypedRoutines& of(DType dtype) const;
  Routine<TileProgram> find(const Program& program) const;
  template <class Description>
  Routine<Description> find(const Description& primitive) const {
    if constexpr (keeps_its_types<Description>) {
      return std::get<Routine<Description>>(of_any_type);
    } else {
      return std::get<Routine<Description>>(of(primitive.dtype).by_primitive);
    }
  }
  /// These gain little from wider vectors, so all instruction sets share them.
  static Routine<Sort> find(const Sort& primitive);
  static Routine<Scan> find(const Scan& primitive);
  static Routine<Finding> find(const Finding& primitive);
};

/// On instructions that add four products of bytes to each lane.
struct ByteDots {
  Routine<CodedProduct> coded;  ///< for weights with scales
  Routine<ByteProduct> bytes;
};

/// On Intel's AMX, whose registers hold matrices.
struct MatrixUnit {
  /// Asks the system to let this process use it. The kernels may run only once that has succeeded.
  bool (*enable)();
  Routine<Product> pairs;  ///< in bf16
  Routine<ByteProduct> bytes;
};

struct InstructionSet {
  const char* name;
  const Routines* routines;
  bool supported;  ///< by this processor
  /// Kernels on extensions of the set. Null if the build or this processor lacks them.
  const ByteDots* byte_dots = nullptr;
  const Routine<Product>* pair_product = nullptr;  ///< in bf16
  const MatrixUnit* matrix_unit = nullptr;         ///< only beside the other two
};

/// Best first.
std::vector<InstructionSet> built_instruction_sets();

}  // namespace ebb::detail
