// Updates of buffers, such as running statistics. Each takes effect once, in the order of
// recording, when the graph next computes, shrinks or ends, or when anything else uses the buffers.
#pragma once

#include "framework/graph/runner.h"

namespace ebb::detail {

class BufferUpdates final : public BufferUpdater {
 public:
  struct Pending {
    Parameter buffer;
    NodeId value;  ///< no_node for a counter
    double weight = 0;
    Location where = {};
  };

  BufferUpdates(const Tape& tape, Bindings& bindings, Runner& runner)
      : tape_(tape), bindings_(bindings), runner_(runner) {}
  ~BufferUpdates() { truncate(0); }
  BufferUpdates(const BufferUpdates&) = delete;
  BufferUpdates& operator=(const BufferUpdates&) = delete;

  std::size_t size() const { return pending_.size(); }
  /// The runner holds its value already.
  void add(const Pending& update);
  void truncate(std::size_t count) noexcept;
  /// Makes all that are pending.
  void apply();
  void settle(bool for_good) override;

  /// After a backward pass: has the next step of those models decide on the round's updates.
  void join_step(std::span<ModelState* const> trained);
  void end_round() noexcept {
    if (is_paused) return;
    round_ = 0;
    models_.clear();
  }

  bool is_paused = false;  ///< while set, all stay pending

 private:
  /// The number, for a BufferJournal, of what has been recorded since the last end_round().
  std::uint64_t round();
  void launch();

  const Tape& tape_;
  Bindings& bindings_;
  Runner& runner_;
  std::vector<Pending> pending_;
  std::vector<Update::Range> ranges_;
  std::vector<std::weak_ptr<ModelState>> models_;  ///< whose buffers the round updates
  std::uint64_t round_ = 0;                        ///< 0 until it is asked for
};

}  // namespace ebb::detail
