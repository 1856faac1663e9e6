// Has programs compute a large value again where that moves less memory than storing it would.
//
// After a norm and an activation, the gradient reads the norm's operand anyway. So it can do
// without the norm's result, which the forward pass then need not write.
#include "devices/memory/device_state.h"
#include "framework/passes/passes.h"
#include "framework/passes/program_group.h"

namespace ebb::detail {
namespace {

/// Smaller values stay in a cache, where storing them costs little.
constexpr std::size_t least_duplicated_bytes = 1 << 18;

class Duplicator {
 public:
  Duplicator(LoweredGraph& lowered, std::span<const Device> devices, bool may_reduce)
      : lowered_(lowered),
        devices_(devices),
        reducers_(devices.first(may_reduce ? devices.size() : 0)),
        pinned_(lowered.targets.begin(), lowered.targets.end()) {
    for (Step& step : lowered.steps) note_reads(step);
  }

  void run() {
    for (Step& step : lowered_.steps) {
      const auto is_wanted = [&](const StepOperand& output) { return is_candidate(output.view); };
      if (step.kind == Step::Kind::program && step.loop == 0 &&
          std::ranges::any_of(lowered_.outputs(step), is_wanted))
        drop_stores(step);
    }
    lowered_.drop_replaced_steps();
  }

 private:
  void note_reads(Step& step) {
    for (const StepOperand& input : lowered_.inputs(step)) {
      const BufferId buffer = input.view.buffer;
      if (lowered_.buffers[buffer].bytes < least_duplicated_bytes) continue;
      if (step.loop != 0 || !can_be_program(lowered_, step, reducers_)) pinned_.insert(buffer);
      List<Step*>& readers = readers_[buffer];
      if (std::ranges::find(readers, &step) == readers.end()) readers.push_back(&step);
    }
  }

  bool is_candidate(const View& view) const {
    const Storage& buffer = lowered_.buffers[view.buffer];
    return buffer.kind == Storage::Kind::temporary && buffer.bytes >= least_duplicated_bytes &&
           has_each_point(view) && distinct_bytes(view) == buffer.bytes &&
           !pinned_.contains(view.buffer);
  }

  /// A later value may be computed from an earlier one, so the earlier is decided first.
  void drop_stores(Step& step) {
    Group producer(lowered_, step);
    std::ranges::sort(producer.stores, {}, &StepOperand::value);
    for (std::size_t k = 0; k < producer.stores.size();) {
      const StepOperand& store = producer.stores[k];
      const bool is_free = is_candidate(store.view) && producer.can_pass_on(store);
      const std::optional<Group> part = is_free ? producer.slice(lowered_, k) : std::nullopt;
      if (part && is_cheap(*part) && give_to_readers(*part)) {
        producer.stores.erase(producer.stores.begin() + static_cast<std::ptrdiff_t>(k));
      } else {
        ++k;
      }
    }
    if (producer.stores.size() == step.outputs) return;
    producer.drop_unused();
    step = producer.write(lowered_);
  }

  /// A GPU has time for much arithmetic while it waits for its memory, and a CPU for little.
  bool is_cheap(const Group& part) const {
    int cost = 0;
    for (const Instruction& one : part.code)
      cost += arity(one.opcode) == 0 ? 0 : traits_of(one.opcode).is_cheap ? 1 : 8;
    const auto is_direct = [](const StepOperand& load) {
      return load.view.access == Access::direct;
    };
    return cost <= (state_of(devices_[part.device]).backend().is_host() ? 3 : 32) &&
           std::ranges::all_of(part.loads, is_direct);
  }

  /// False, with nothing changed, unless all readers can take it in and then read no more.
  bool give_to_readers(const Group& part) {
    const List<Step*> readers = readers_[part.stores[0].view.buffer];
    List<Group> grown;
    std::size_t before = 0, after = 0;
    for (const Step* reader : readers) {
      Group& group = grown.emplace_back(lowered_, *reader);
      before += bytes_read(group);
      if (!take_in(part, group)) return false;
      after += bytes_read(group);
    }
    if (after > before + readers.size() * distinct_bytes(part.stores[0].view) / 16) return false;
    for (std::size_t i = 0; i < readers.size(); ++i)
      note_reads(*readers[i] = grown[i].write(lowered_));
    return true;
  }

  static std::size_t bytes_read(const Group& group) {
    std::size_t bytes = 0;
    for (const StepOperand& load : group.loads) bytes += distinct_bytes(load.view);
    return bytes;
  }

  /// Puts a copy of the part before the reader's code, for each view that it has on the result.
  static bool take_in(const Group& part, Group& reader) {
    const View& stored = part.stores[0].view;
    if (part.compute != reader.compute) return false;
    Group whole = reader;
    whole.clear();
    whole.row_axes = reader.row_axes;
    whole.summed_axes = reader.summed_axes;
    for (const StepOperand& load : reader.loads) {
      if (load.view.buffer != stored.buffer) continue;
      // Where a value is broadcast, it would be computed many times over.
      if (load.view.shape.size() > stored.shape.size() || !whole.has_room_for(part)) return false;
      Group copy = part;
      copy.stores[0].view = load.view;
      for (StepOperand& input : copy.loads) {
        const std::optional<View> view = compose(input.view, stored, load.view);
        // A transposed input would have to be gathered by each reader.
        const bool is_large = distinct_bytes(input.view) >= least_duplicated_bytes;
        if (!view || (is_large && innermost_axis(input.view) != innermost_axis(stored) &&
                      input.view.stride(innermost_axis(stored)) != 0)) {
          return false;
        }
        input.view = *view;
      }
      whole.splice(copy);
    }
    if (!whole.has_room_for(reader)) return false;
    whole.splice(reader);
    std::erase_if(whole.stores,
                  [&](const StepOperand& store) { return store.view.buffer == stored.buffer; });
    reader = std::move(whole);
    return true;
  }

  LoweredGraph& lowered_;
  std::span<const Device> devices_, reducers_;
  Map<BufferId, List<Step*>> readers_;  ///< of large buffers
  Set<BufferId> pinned_;                ///< something else than a program reads them
};

}  // namespace

void duplicate_producers(LoweredGraph& lowered, std::span<const Device> devices, bool may_reduce) {
  const auto is_large = [](const Storage& buffer) {
    return buffer.kind == Storage::Kind::temporary && buffer.bytes >= least_duplicated_bytes;
  };
  if (std::ranges::any_of(lowered.buffers, is_large))
    Duplicator(lowered, devices, may_reduce).run();
}

}  // namespace ebb::detail
