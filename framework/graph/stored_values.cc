// The memory of a graph's inputs and kept results, which reverts to marks.
#include "framework/graph/stored_values.h"

namespace ebb::detail {

StoredValues::StoredValues(const Tape& tape) : tape_(tape) {
  for (const Device& device : tape.catalog().devices()) {
    memory_.push_back(std::make_unique<GraphMemory>(device));
  }
}

void StoredValues::flush() {
  for (const auto& memory : memory_) memory->flush();
}

void StoredValues::reserve(std::size_t count) {
  const std::size_t needed = late_results_.size() + count;
  if (!marks_.empty() && needed > late_results_.capacity()) late_results_.reserve(2 * needed);
}

void StoredValues::note_stored(NodeId id) {
  if (!marks_.empty() && id < marks_.back().nodes) {
    late_results_.push_back({id, on(tape_.type(id).device).values.position()});
  }
}

void* StoredValues::allocate_for(NodeId id) {
  reserve(1);
  flush();
  void* value = on(tape_.type(id).device).allocate_input(tape_.type(id).bytes());
  note_stored(id);
  return value;
}

void StoredValues::mark(std::size_t number) {
  flush();
  marks_.resize(number);
  positions_.resize(number * memory_.size());
  for (const auto& memory : memory_) positions_.push_back(memory->values.position());
  marks_.push_back({tape_.size(), late_results_.size()});
}

void StoredValues::revert(std::size_t number) noexcept {
  marks_.resize(number + 1);
  Mark& mark = marks_.back();
  std::size_t* positions = &positions_[number * memory_.size()];

  // The mark moves up past the values that must survive, so each is looked at only once.
  for (const LateResult result : std::span(late_results_).subspan(mark.late_results)) {
    if (result.node >= mark.nodes) continue;
    positions[tape_.type(result.node).device] = result.end;
    late_results_[mark.late_results++] = result;
  }
  late_results_.resize(mark.late_results);
  for (const auto& memory : memory_) memory->rewind(*positions++);
}

void StoredValues::clear() noexcept {
  for (const auto& memory : memory_) memory->rewind(0);
  marks_.clear();
  late_results_.clear();
}

}  // namespace ebb::detail
