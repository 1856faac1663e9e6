// What a model's buffers were before the batches of the present step, so that a step that is
// refused leaves no trace in them.
#pragma once

#include <cstdint>
#include <vector>

namespace ebb::detail {

struct ParameterState;

/// A batch is what a graph records between two clearings, and has a number of its own. Its updates
/// belong to a step once a backward pass has run. Other batches' updates stand.
class BufferJournal {
 public:
  /// After this, keep_earlier() cannot fail for the buffer, for up to `count` buffers in a row.
  void reserve(ParameterState& buffer, std::size_t count);
  /// Where the caller must store the buffer's values before it changes them. Null if it need not.
  std::byte* keep_earlier(ParameterState& buffer, std::uint64_t batch) noexcept;
  void note_backward(std::uint64_t batch) noexcept;

  /// The updates stand.
  void accept() noexcept;
  /// Takes back those of the step.
  void refuse();

 private:
  void enter(std::uint64_t batch) noexcept;

  std::vector<ParameterState*> changed_;
  std::uint64_t batch_ = 0;
  bool is_step_ = false;
};

}  // namespace ebb::detail
