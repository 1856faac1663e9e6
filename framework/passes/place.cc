// Gives each buffer an offset, reusing the space of dead temporaries.
#include <algorithm>

#include "devices/base/rounding.h"
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// Buffers start on a cache line, which also suits every vector load.
std::size_t in_lines(std::size_t bytes) { return round_up(bytes, 64); }

/// Best-fit allocation of offsets in a frame that grows as needed.
class Frame {
 public:
  std::size_t take(std::size_t bytes, std::size_t& size) {
    std::size_t offset = size;
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [length, start] = *fit;
      remove(by_offset_.find(offset = start));
      if (length > bytes) add(start + bytes, length - bytes);
    } else if (!by_offset_.empty()) {
      const auto last = std::prev(by_offset_.end());
      if (last->first + last->second == size) {
        offset = last->first;
        remove(last);
      }
    }
    size = std::max(size, offset + bytes);
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    if (const auto next = by_offset_.find(offset + bytes); next != by_offset_.end()) {
      bytes += next->second;
      remove(next);
    }
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      if (--before; before->first + before->second == offset) {
        offset = before->first;
        bytes += before->second;
        remove(before);
      }
    }
    add(offset, bytes);
  }

 private:
  void add(std::size_t offset, std::size_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  void remove(Map<std::size_t, std::size_t>::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  Map<std::size_t, std::size_t> by_offset_;
  Set<std::pair<std::size_t, std::size_t>> by_size_;
};

class Placer {
 public:
  Placer(const LoweredGraph& lowered, std::size_t devices, bool reuse, bool for_overlap)
      : lowered_(lowered),
        reuse_(reuse),
        placement_{List<std::size_t>(lowered.buffers.size()), List<Footprint>(devices)},
        frames_(devices),
        small_frames_(for_overlap ? devices : 0),
        small_sizes_(small_frames_.size()),
        lives_(lowered.find_lifetimes()),
        live_(lowered.buffers.size()) {}

  Placement run() {
    place_lasting();
    find_small_limit();
    // A loop's steps run many times, so nothing that they use dies before the last of them.
    // Nor does what a chain is given. Its own values need memory only if its steps run in turn.
    lowered_.for_each_launch([&](std::span<const Step> steps) {
      free_small_before(steps[0]);
      launch_ = steps.data();
      for (const Step& step : steps) {
        for (const StepOperand& output : lowered_.outputs(step)) start_life(step, output.view);
        for_each_use(step, [&](BufferId buffer) {
          if (reuse_ && step.chain != 0 && is_from_launch(buffer)) end_life(step, buffer);
        });
      }
      if (!reuse_) return;
      for (const Step& step : steps) {
        for_each_use(step, [&](BufferId buffer) { end_life(step, buffer); });
      }
    });
    append_small_frames();
    return std::move(placement_);
  }

 private:
  template <class Visit>
  void for_each_use(const Step& step, const Visit& visit) const {
    lowered_.for_each_read(step, visit);
    for (const StepOperand& output : lowered_.outputs(step)) visit(output.view.buffer);
  }

  const Step* last_use(BufferId buffer) const { return &lowered_.steps[lives_[buffer].last]; }

  bool is_from_launch(BufferId buffer) const {
    return &lowered_.steps[lives_[buffer].first] >= launch_;
  }

  /// Tables and results, which last for the whole run.
  void place_lasting() {
    for (BufferId id = 0; id < lowered_.buffers.size(); ++id) {
      const Storage& buffer = lowered_.buffers[id];
      Footprint& footprint = placement_.devices[buffer.device];
      if (buffer.kind == Storage::Kind::table) {
        placement_.offsets[id] = footprint.tables;
        footprint.frame = footprint.tables += in_lines(buffer.bytes);
      } else if (buffer.kind == Storage::Kind::result && buffer.host == View::no_buffer) {
        placement_.offsets[id] = footprint.results;
        // Even an empty result has an address, since that is how a node is known to be stored.
        footprint.results += in_lines(std::max<std::size_t>(buffer.bytes, 1));
      }
    }
  }

  /// A temporary is small if it is under a sixteenth of the largest, or under both two thirds of
  /// that and 8 MB.
  void find_small_limit() {
    for (BufferId id = 0; id < lowered_.buffers.size() && !small_frames_.empty(); ++id) {
      const Storage& buffer = lowered_.buffers[id];
      if (lives_[id].writes > 0 && buffer.kind == Storage::Kind::temporary) {
        const std::size_t modest = std::min<std::size_t>(buffer.bytes * 2 / 3, 8 << 20);
        small_limit_ = std::max({small_limit_, buffer.bytes / 16, modest});
      }
    }
  }

  bool is_small(const Storage& buffer) const { return buffer.bytes < small_limit_; }

  /// A small buffer rests for some steps before it is reused, so that those steps can overlap.
  void free_small_before(const Step& step) {
    constexpr std::ptrdiff_t rest_in_steps = 8;
    for (; !resting_.empty() && &step - last_use(resting_[0]) > rest_in_steps;
         resting_.pop_front()) {
      const Storage& buffer = lowered_.buffers[resting_[0]];
      small_frames_[buffer.device].give_back(placement_.offsets[resting_[0]],
                                             in_lines(buffer.bytes));
    }
  }

  void append_small_frames() {
    for (BufferId id = 0; id < lowered_.buffers.size() && small_limit_ > 0; ++id) {
      const Storage& buffer = lowered_.buffers[id];
      if (buffer.kind == Storage::Kind::temporary && is_small(buffer)) {
        placement_.offsets[id] += placement_.devices[buffer.device].frame;
      }
    }
    for (std::size_t device = 0; device < small_sizes_.size(); ++device) {
      placement_.devices[device].frame += small_sizes_[device];
    }
  }

  void start_life(const Step& step, const View& output) {
    const Storage& buffer = lowered_.buffers[output.buffer];
    if (buffer.kind != Storage::Kind::temporary || live_[output.buffer]) return;
    live_[output.buffer] = true;
    if (const View* input = overwritable(step, output)) {
      placement_.offsets[output.buffer] = placement_.offsets[input->buffer];
      live_[input->buffer] = false;
    } else if (is_small(buffer)) {
      placement_.offsets[output.buffer] =
          small_frames_[buffer.device].take(in_lines(buffer.bytes), small_sizes_[buffer.device]);
    } else {
      placement_.offsets[output.buffer] = frames_[buffer.device].take(
          in_lines(buffer.bytes), placement_.devices[buffer.device].frame);
    }
  }

  /// An input that dies here and that the step reads only at the element that it is writing.
  const View* overwritable(const Step& step, const View& output) const {
    if (!reuse_ || step.kind != Step::Kind::program || step.loop != 0 || !has_each_point(output))
      return nullptr;
    for (const StepOperand& operand : lowered_.inputs(step)) {
      const View& input = operand.view;
      if (input.access != Access::direct || !live_[input.buffer] ||
          (step.chain != 0 && !is_from_launch(input.buffer)) || last_use(input.buffer) != &step ||
          input.dtype != output.dtype || input.strides != output.strides ||
          input.offset != output.offset ||
          lowered_.buffers[input.buffer].bytes != lowered_.buffers[output.buffer].bytes) {
        continue;
      }
      int uses = 0;
      for_each_use(step, [&](BufferId buffer) { uses += buffer == input.buffer; });
      // Another store to the output's buffer might land on elements that have yet to be read.
      for (const StepOperand& other : lowered_.outputs(step))
        uses += other.view.buffer == output.buffer;
      if (uses == 2) return &input;
    }
    return nullptr;
  }

  void end_life(const Step& step, BufferId id) {
    if (!live_[id] || last_use(id) != &step) return;
    live_[id] = false;
    const Storage& buffer = lowered_.buffers[id];
    if (is_small(buffer)) return resting_.push_back(id);
    frames_[buffer.device].give_back(placement_.offsets[id], in_lines(buffer.bytes));
  }

  const LoweredGraph& lowered_;
  bool reuse_;
  const Step* launch_ = nullptr;  ///< the first step of the one being placed
  Placement placement_;
  List<Frame> frames_, small_frames_;
  List<std::size_t> small_sizes_;
  std::size_t small_limit_ = 0;
  Deque<BufferId> resting_;  ///< small and dead, but not yet free
  List<Lifetime> lives_;
  List<bool> live_;
};

}  // namespace

Placement place(const LoweredGraph& lowered, std::size_t devices, bool reuse, bool for_overlap) {
  return Placer(lowered, devices, reuse, for_overlap).run();
}

}  // namespace ebb::detail
