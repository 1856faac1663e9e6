// Ebb's own precompiled kernels. Making or running one needs the stream's lock.
#pragma once

#include <memory>

#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

struct KernelTraits {
  const char* provider = nullptr;
  bool replays = true;
};

/// Wraps a function that takes the arguments of Kernel::run.
template <class Run>
std::unique_ptr<Kernel> kernel_from(std::size_t workspace_bytes, Run run,
                                    KernelTraits traits = {}) {
  struct Launcher final : Kernel {
    Launcher(std::size_t bytes, Run launches, KernelTraits traits)
        : bytes(bytes), launches(std::move(launches)), traits(traits) {}
    void run(void* const* operands, void* workspace) override { launches(operands, workspace); }
    std::size_t workspace_bytes() const override { return bytes; }
    const char* provider() const override { return traits.provider; }
    bool is_replayable() const override { return traits.replays; }
    std::size_t bytes;
    Run launches;
    KernelTraits traits;
  };
  return std::make_unique<Launcher>(workspace_bytes, std::move(run), traits);
}

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Reduction& reduction);
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Softmax& softmax);
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Indexing& indexing);
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Segments& segments);
std::unique_ptr<Kernel> make_kernel(Stream& stream, const RaggedProduct& product);
/// For a product that streams_weights().
std::unique_ptr<Kernel> make_kernel(Stream& stream, const CodedProduct& product);
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Decoding& decoding);
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Append& append);
std::unique_ptr<Kernel> make_kernel(Stream& stream, const StoredAttention& shape);
/// For a product that is_small().
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Product& product);
/// The direct kernel, for any convolution that passes check_limits().
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Convolution& convolution);
/// For one that is_depthwise() too.
std::unique_ptr<Kernel> make_depthwise(Stream& stream, const Convolution& convolution);
/// For a pooling that passes check_limits().
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Pooling& pooling);
/// Runs after cuDNN on the same operands, and corrects the windows that cuDNN cannot get right.
std::unique_ptr<Kernel> make_mender(Stream& stream, const Pooling& pooling);
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Sort& sort);
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Scan& scan);
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Finding& finding);
/// For small matrices, or many.
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Elimination& elimination);
/// The order and the sign of one matrix, from its swaps as LAPACK lists them.
void order_from_swaps(Stream& stream, const Elimination& elimination, const int* swaps, void* order,
                      void* sign);
/// Fills `list` with the addresses of `count` arrays that lie end to end.
void list_arrays(Stream& stream, void* first, std::size_t bytes_of_each, std::int64_t count,
                 void* list);

/// For an attention that `is_short`.
bool runs_short_attention(Stream& stream, const Attention& attention);
std::unique_ptr<Kernel> make_kernel(Stream& stream, const Attention& attention);

struct RowLayout;
/// `rows` is null for a program without reductions.
void interpret(Stream& stream, const Program& program, const RowLayout* rows, void* const* operands,
               void* workspace);
struct SumOutputs {
  static constexpr unsigned most = 32;
  struct Output {
    void* address;  ///< of [outer, columns]
    unsigned first, columns;
    DType dtype;
    bool adds;  ///< to what it holds
  };

  SumOutputs& add(void* address, DType dtype, std::int64_t columns, bool adds = false) {
    each[count++] = {address, all_columns, static_cast<unsigned>(columns), dtype, adds};
    all_columns += columns;
    return *this;
  }

  unsigned count = 0, all_columns = 0;
  Output each[most] = {};
};
/// Finishes column sums that blocks have left as f32 [outer, parts, the columns of all outputs].
void add_partial_sums(Stream& stream, const SumOutputs& outputs, const void* partials,
                      std::int64_t outer, std::int64_t parts);
void apply_update(Stream& stream, const Update& update);
void apply_sweep(Stream& stream, const FlatSweep& sweep);
/// For a chain of up to `most_casts` plain casts.
std::unique_ptr<Kernel> make_casts_kernel(Stream& stream, const Chain& chain);
void copy_narrowed(Stream& stream, void* to, DType dtype, const void* from, std::int64_t count);

/// Copies cuRAND's numbers, moving uniform ones from its (0, 1] to [0, 1).
void copy_drawn(Stream& stream, const RandomFill& fill, const void* from, void* to);
/// Fills an array with numbers in (-1, 1) to time kernels on, leaving the generator alone.
void fill_noise(Stream& stream, DType dtype, std::int64_t count, void* to);

}  // namespace ebb::detail::gpu
