// The public face of graphs and expressions: checks arguments and hands on to GraphState.
#include "framework/graph/graph_state.h"
#include "framework/ir/core_ops.h"
#include "framework/model/tensor_state.h"
#include "framework/planner/report.h"

namespace ebb {

using detail::Tape;

Shape Expr::shape() const { return Tape::of(handle_, "shape", {}).type(handle_.index).shape; }
DType Expr::dtype() const { return Tape::of(handle_, "dtype", {}).type(handle_.index).dtype; }

Device Expr::device() const {
  const Tape& tape = Tape::of(handle_, "device", {});
  return tape.catalog().devices()[tape.type(handle_.index).device];
}

std::size_t Expr::count(Location where) const {
  return static_cast<std::size_t>(
      Tape::of(handle_, "read", where).type(handle_.index).shape.size());
}

void Expr::read(void* to, DType dtype, Location where) const {
  const Tape& tape = Tape::of(handle_, "read", where);
  detail::GraphState& graph = tape.recorder()->graph();
  const void* value = graph.read(handle_.index, where);
  const void* fetched = graph.samples.on_host(handle_.index);
  const detail::Type& type = tape.type(handle_.index);
  detail::read_elements(
      fetched ? graph.context.device("cpu") : tape.catalog().devices()[type.device],
      fetched ? fetched : value, type.dtype, to, dtype, count(where));
}

double Expr::item(Location where) const {
  if (count(where) != 1) {
    detail::fail_at(where, "item: needs one element, but the shape is {}", shape());
  }
  double value = 0;
  read(&value, DType::f64, where);
  return value;
}

Tensor Expr::to_tensor(Location where) const {
  const void* value = graph_of(handle_, "read", where).read(handle_.index, where);
  return detail::snapshot(device(), shape(), dtype(), value);
}

Graph::Graph(const Context& context, const GraphOptions& options)
    : state_(std::make_shared<detail::GraphState>(context, options)) {}

namespace {

detail::Type input_type(detail::GraphState& graph, const Shape& shape, DType given,
                        const InputOptions& options) {
  DType dtype = options.dtype.value_or(is_floating(given) ? DType::f32 : given);
  // A type that is asked for escapes 16 bits, but nothing escapes a gradient check's f64.
  const std::optional<DType>& precision = graph.options.precision;
  if (precision && is_floating(dtype) &&
      (!options.dtype || !detail::is_low_precision(*precision))) {
    dtype = *precision;
  }
  return {shape, dtype,
          options.device ? graph.catalog.id_of(*options.device) : detail::DeviceId{0}};
}

}  // namespace

Expr Graph::input(const Shape& shape, Values values, const InputOptions& options,
                  Location where) try {
  detail::check_count("input", shape, values);
  return state().recorder.input(input_type(state(), shape, values.dtype(), options), values, where);
} catch (const Error& error) {
  detail::fail_at(where, "{}", error.what());
}

Expr Graph::zeros(const Shape& shape, const InputOptions& options, Location where) try {
  Tape& tape = state().recorder.tape();
  const Tape::Site site(tape, where);
  return fill(tape, tape.catalog().intern(input_type(state(), shape, DType::f32, options)), 0);
} catch (const Error& error) {
  detail::fail_at(where, "zeros: {}", error.what());
}

Expr Graph::input(const Tensor& tensor, Location where) {
  return state().recorder.input(tensor, where);
}

Expr Graph::parameter(const Parameter& parameter, Location where) {
  return state().recorder.parameter(detail::state_of(parameter), where);
}

void Graph::backward(Operand loss, const BackwardOptions& options) {
  state().backward(state().recorder.tape().id_of(detail::handle_of(loss), "backward", loss.where),
                   options.only ? &*options.only : nullptr, loss.where);
}

void Graph::keep(Operand value) {
  state().recorder.keep(
      state().recorder.tape().id_of(detail::handle_of(value), "keep", value.where), value.where);
}

void Graph::run_samples(std::int64_t count, void (*call)(void*, std::int64_t), void* work,
                        Location where) {
  state().recorder.require_outside_cell("for_each_sample", where);
  if (count < 0) detail::fail_at(where, "for_each_sample: cannot have {} samples", count);
  // A sample may assign to this graph, or move from it.
  const std::shared_ptr<detail::GraphState> running = state_;
  running->samples.run(count, call, work);
}

Mark Graph::mark() {
  Mark mark;
  mark.serial_ = state().mark();
  mark.owner_ = detail::PrivateAccess::make<Expr>(detail::Handle(&state().recorder.tape(), 0, 0));
  return mark;
}

void Graph::revert(const Mark& mark, Location where) {
  if (detail::handle_of(mark.owner_).anchor != &state().recorder.tape()) {
    detail::fail_at(where, "revert: the mark is not one of this graph's");
  }
  if (!state().revert(mark.serial_)) {
    detail::fail_at(where,
                    "revert: the mark is no longer valid: the graph has been cleared, or "
                    "reverted to an earlier mark");
  }
}

void Graph::clear() { state().clear(); }
void Graph::set_training(bool training) { state().recorder.training = training; }
bool Graph::training() const { return state().recorder.training; }

GraphStatistics Graph::statistics() const {
  GraphStatistics statistics = state().runner.history.statistics;
  statistics.nodes = state().tape->size();
  statistics.cells_traced = state().cells.traced;
  return statistics;
}

PlanReport Graph::report() const {
  const detail::Runner::History& history = state().runner.history;
  PlanReport report = history.summary ? history.summary->report() : PlanReport{};
  report.reused = history.reused_plan;
  return report;
}

}  // namespace ebb
