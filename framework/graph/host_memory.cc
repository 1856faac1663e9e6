// How a graph reads inputs from, and writes results to, memory that the host program owns.
#include "framework/graph/graph_state.h"
#include "framework/ir/core_ops.h"
#include "framework/model/tensor_state.h"

namespace ebb {
namespace detail {
namespace {

void check_host_memory(const char* action, const Device& device, const void* data,
                       std::size_t bytes, DType dtype, Location where) {
  if (bytes == 0) return;
  const std::string fault = fault_of_pointer(device, data, dtype);
  if (!fault.empty()) fail_at(where, "{}: {}", action, fault);
}

bool ranges_overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(a);
  const auto second = reinterpret_cast<std::uintptr_t>(b);
  return first < second + b_bytes && second < first + a_bytes;
}

/// With no device, on the CPU.
Expr wrap_input(GraphState& graph, const Device* device, const Shape& shape, DType dtype,
                const void* data, Location where) {
  graph.recorder.require_outside_cell("wrap", where);
  if (!device) device = &*std::ranges::find_if_not(graph.catalog.devices(), &Device::is_gpu);
  const Type type{shape, dtype, graph.catalog.id_of(*device)};
  const TypeId type_id = graph.catalog.intern(type);
  const auto count = static_cast<std::size_t>(shape.size());
  check_host_memory("wrap", *device, data, count, dtype, where);
  // No kernel writes to an input. A node is stored if it has an address, even with no elements.
  void* value =
      count > 0 ? const_cast<void*>(data) : graph.values.on(type.device).allocate_input(0);

  const Expr x = graph.recorder.stored_input(type_id, value, no_index_bound, where);
  Expr shown = graph.recorder.in_precision(x, where);
  if (count > 0) graph.runner.wrapped.add(handle_of(x).index, handle_of(shown).index);
  return shown;
}

/// With a `host_type`, `to` is host memory of that type; otherwise it is like the node's own.
void evaluate_to_memory(const Handle& handle, void* to, std::optional<DType> host_type,
                        Location where) {
  GraphState& graph = graph_of(handle, "evaluate_into", where);
  const NodeId id = handle.index;
  graph.check_readable(id, "evaluate_into", where);
  graph.recorder.note_read(id, where);
  const Type& type = graph.tape->type(id);
  const Device& device = graph.catalog.devices()[type.device];
  const std::size_t bytes = type.bytes();
  if (!host_type) check_host_memory("evaluate_into", device, to, bytes, type.dtype, where);
  const DType to_type = host_type.value_or(type.dtype);

  // Kernels could write to the caller's memory, but a later read would then compute the value
  // again, from wrapped inputs that may have changed. And a new address would end a GPU's replay.
  graph.samples.await(id);
  graph.runner.compute_sparingly(id);
  const void* value = (*graph.tape)[id].value;
  if (bytes > 0 && (value != to || to_type != type.dtype)) {
    if (ranges_overlap(value, bytes, to, bytes / size_of(type.dtype) * size_of(to_type))) {
      fail_at(where, "evaluate_into: the memory overlaps the wrapped input that is to be copied");
    }
    if (host_type) {
      read_elements(device, value, type.dtype, to, *host_type, bytes / size_of(type.dtype));
    } else {
      state_of(device).backend().copy(to, value, bytes);
    }
  }
  graph.buffer_updates.apply();
}

}  // namespace
}  // namespace detail

Expr Graph::wrap(const Device& device, const Shape& shape, DType dtype, const void* data,
                 Location where) {
  return detail::wrap_input(state(), &device, shape, dtype, data, where);
}

Expr Graph::wrap_values(const Shape& shape, const Values& values, Location where) {
  if (static_cast<std::size_t>(shape.size()) != values.size()) {
    detail::fail_at(where, "wrap: the shape {} needs {} values, but got {}", shape, shape.size(),
                    values.size());
  }
  return detail::wrap_input(state(), nullptr, shape, values.dtype(), values.data(), where);
}

void Expr::evaluate_into(void* data, std::size_t bytes, Location where) const {
  const detail::Tape& tape = detail::Tape::of(handle_, "evaluate_into", where);
  const std::size_t needed = tape.catalog().bytes(tape[handle_.index].type);
  if (bytes != needed) {
    detail::fail_at(where, "evaluate_into: {} {} takes {} bytes, but there is room for {}", dtype(),
                    shape(), needed, bytes);
  }
  detail::evaluate_to_memory(handle_, data, {}, where);
}

void Expr::write(void* to, std::size_t size, DType dtype, Location where) const {
  detail::Tape::of(handle_, "evaluate_into", where);
  if (size != count(where)) {
    detail::fail_at(where, "evaluate_into: the shape {} has {} elements, but there is room for {}",
                    shape(), count(where), size);
  }
  detail::evaluate_to_memory(handle_, to, dtype, where);
}

}  // namespace ebb
