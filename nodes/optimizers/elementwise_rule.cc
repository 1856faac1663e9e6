// An update rule that is a formula. It becomes one program, which runs in place on each piece.
#include <ebb/buffer.h>
#include <ebb/update_rules.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "devices/base/fail.h"
#include "devices/context/timeline.h"
#include "framework/ir/tape.h"
#include "framework/training/custom_rule.h"
#include "nodes/custom/formula.h"

namespace ebb {
namespace detail {
namespace {

/// A formula's inputs are a piece's arrays, and then these: the learning rate, the weight decay,
/// the step, and the gradient's factor and limit.
using StepNumbers = std::array<double, 5>;
constexpr std::size_t array_inputs = std::tuple_size_v<RangeArrays>;

/// The instructions of a formula that lead from some of its values to others, as a program.
struct FormulaPart {
  Program program;
  std::vector<std::uint8_t> inputs;  ///< by their positions in the whole formula
};

/// Each input and output has that type, and one element until it is given strides.
[[gnu::cold]] FormulaPart part_of(const List<ScalarInstruction>& code,
                                  std::span<const std::uint8_t> results,
                                  const std::vector<bool>& is_input, DType compute, DType dtype) {
  std::vector<bool> needed(code.size());
  for (const std::uint8_t result : results) needed[result] = true;
  for (std::size_t i = code.size(); i-- > 0;) {
    if (!needed[i] || is_input[i]) continue;
    for (const std::uint8_t argument : arguments_of(code[i])) needed[argument] = true;
  }
  FormulaPart part;
  Program& program = part.program;
  program.compute = compute;
  program.extents = {1};
  std::vector<std::uint8_t> places(code.size());
  for (std::size_t i = 0; i < code.size(); ++i) {
    if (!needed[i]) continue;
    places[i] = static_cast<std::uint8_t>(program.code.size());
    if (is_input[i]) {
      program.code.push_back({Opcode::load, static_cast<std::uint8_t>(program.inputs.size())});
      program.inputs.push_back({compute});
      part.inputs.push_back(static_cast<std::uint8_t>(i));
    } else if (code[i].opcode == Opcode::constant) {
      program.code.push_back(
          {Opcode::constant, static_cast<std::uint8_t>(program.constants.size())});
      program.constants.push_back(code[i].constant);
    } else {
      Instruction& added =
          program.code.emplace_back(Instruction{code[i].opcode, places[code[i].a]});
      if (arity(added.opcode) > 1) added.b = places[code[i].b];
      if (arity(added.opcode) > 2) added.c = places[code[i].c];
    }
  }
  for (const std::uint8_t result : results) program.outputs.push_back({dtype, places[result]});
  return part;
}

/// A rule's formula in two programs, so that what is the same for all elements is computed once.
struct SplitFormula {
  /// From a piece's StepNumbers to the numbers that `elements` needs, on the host.
  Program numbers;
  std::vector<std::size_t> number_inputs;
  Program elements;
  /// For each operand of `elements`: one of the piece's arrays, or `array_inputs` plus an output of
  /// `numbers`.
  std::vector<std::size_t> operands;
};

/// `results` are the positions of the new values of the arrays in `changed`.
[[gnu::cold]] SplitFormula split_formula(const List<ScalarInstruction>& code,
                                         std::span<const std::uint8_t> results,
                                         std::span<const std::size_t> changed, DType dtype) {
  const auto input_of = [&](std::size_t i) { return static_cast<std::size_t>(code[i].constant); };
  std::vector<bool> is_load(code.size()), varies(code.size()), is_given(code.size());
  for (std::size_t i = 0; i < code.size(); ++i) {
    is_load[i] = code[i].opcode == Opcode::load;
    varies[i] = is_load[i]
                    ? input_of(i) < array_inputs
                    : std::ranges::any_of(arguments_of(code[i]),
                                          [&](std::uint8_t at) -> bool { return varies[at]; });
    is_given[i] = is_load[i] || (!varies[i] && code[i].opcode != Opcode::constant);
  }
  SplitFormula split;
  FormulaPart elements = part_of(code, results, is_given, dtype, dtype);
  std::vector<std::uint8_t> hoisted;
  for (std::size_t k = 0; k < elements.inputs.size(); ++k) {
    const std::uint8_t position = elements.inputs[k];
    split.operands.push_back(varies[position] ? input_of(position) : array_inputs + hoisted.size());
    if (varies[position]) {
      elements.program.inputs[k].strides[0] = 1;
    } else {
      hoisted.push_back(position);
    }
  }
  for (std::size_t k = 0; k < changed.size(); ++k) {
    Program::Output& output = elements.program.outputs[k];
    output.strides[0] = 1;
    if (const auto same = std::ranges::find(split.operands, changed[k]);
        same != split.operands.end())
      output.overwrites = static_cast<std::int8_t>(same - split.operands.begin());
    split.operands.push_back(changed[k]);
  }
  FormulaPart numbers = part_of(code, hoisted, is_load, DType::f64, dtype);
  for (const std::uint8_t position : numbers.inputs)
    split.number_inputs.push_back(input_of(position) - array_inputs);
  split.numbers = std::move(numbers.program);
  split.elements = std::move(elements.program);
  return split;
}

[[gnu::cold]] SplitFormula compile_rule(const ElementwiseRule& rule, DType dtype, Location where) {
  std::vector<Real> x;
  for (std::size_t i = 0; i < array_inputs + std::tuple_size_v<StepNumbers>; ++i)
    x.push_back(formula_input(i));
  const Real* numbers = &x[array_inputs];
  ElementUpdate p{.value = x[0],
                  .gradient = minimum(maximum(x[1] * numbers[3], -numbers[4]), numbers[4]),
                  .state = {x.begin() + 2, x.begin() + 2 + std::ssize(rule.state)},
                  .learning_rate = numbers[0],
                  .weight_decay = numbers[1],
                  .step = numbers[2]};
  rule.update(p);
  if (p.state.size() != rule.state.size())
    fail_at(where, "{}: the rule must leave {} arrays in the state", rule.name, rule.state.size());

  const std::string too_long =
      fmt::format("{}: the formula is too long for one kernel; use composed_optimizer", rule.name);
  FormulaCompiler compiler(Program::max_instructions, Program::max_instructions, too_long);
  std::vector<std::uint8_t> results;
  std::vector<std::size_t> changed;
  const auto assign = [&](std::size_t array, const Real& value) {
    if (state_of(value) == state_of(x[array])) return;
    results.push_back(compiler.add(value));
    changed.push_back(array);
  };
  for (std::size_t k = 0; k < p.state.size(); ++k) assign(2 + k, p.state[k]);
  assign(0, p.value);
  if (changed.empty() || changed.back() != 0)
    fail_at(where, "{}: the rule must assign to the value of what it is given, by reference",
            rule.name);
  SplitFormula split = split_formula(compiler.code(), results, changed, dtype);
  if (!split.numbers.is_within_limits() || !split.elements.is_within_limits())
    fail_at(where, "{}", too_long);
  return split;
}

class FormulaRule final : public CustomRule {
 public:
  FormulaRule(const ModelState& model, const ElementwiseRule& rule, Location where)
      : CustomRule(rule.name, rule.state, where),
        context_(model.context()),
        host_(state_of(context_.device("cpu")).backend()),
        formula_(compile_rule(rule, model.dtype(), where)),
        number_count_(formula_.numbers.outputs.size()),
        numbers_kernel_(number_count_ > 0 ? host_.prepare(formula_.numbers, {}) : nullptr),
        numbers_workspace_(context_.device("cpu"),
                           numbers_kernel_ ? numbers_kernel_->workspace_bytes() : 0,
                           Pool::scratch) {}

 private:
  using Addresses = std::array<void*, Program::max_operands>;
  struct Launch {
    Kernel* kernel;
    Addresses addresses;
    bool operator==(const Launch&) const = default;
  };
  /// What it keeps for one device.
  struct Station {
    Device device;
    Block numbers = {}, workspace = {};
    std::map<std::int64_t, std::unique_ptr<Kernel>> kernels = {};  ///< by their counts of elements
    std::vector<Launch> launches = {}, last_launches = {};         ///< of this step and the last
    std::int64_t count = 0;                                        ///< of the elements in this step
    std::unique_ptr<Replay> replay = {};                           ///< of the last launches
  };

  void update(std::span<const UpdatePiece> pieces, const Update& settings) override {
    compute_numbers(pieces, settings);
    for (const UpdatePiece& piece : pieces) kernel_for(piece);
    const std::size_t bytes = numbers_.size() * sizeof(double);
    for (Station& station : stations_) {
      if (station.numbers.size() < bytes) station.numbers = Block(station.device, bytes);
      upload_bytes(station.device, station.numbers.data(), numbers_.data(), bytes);
      station.launches.clear();
      station.count = 0;
    }
    for (std::size_t i = 0; i < pieces.size(); ++i) add_launch(pieces[i], i);
    for (Station& station : stations_) record_if_steady(station);
    for (Station& station : stations_) run(station);
  }

  void compute_numbers(std::span<const UpdatePiece> pieces, const Update& settings) {
    numbers_.resize(pieces.size() * number_count_);
    if (!numbers_kernel_) return;
    StepNumbers given{};  // which no piece has, since steps count from 1
    Addresses addresses{};
    void** const results =
        std::ranges::transform(formula_.number_inputs, addresses.data(), [&](std::size_t k) {
          return &given[k];
        }).out;
    double* next = numbers_.data();
    const Backend::Use use(host_);
    for (const auto& [slot, range] : pieces) {
      const StepNumbers own{slot->learning_rate(settings), slot->weight_decay(settings),
                            static_cast<double>(range.step), settings.gradient_factor,
                            settings.gradient_limit != 0 ? settings.gradient_limit : HUGE_VAL};
      if (std::exchange(given, own) == own) {
        next = std::copy_n(next - number_count_, number_count_, next);
        continue;
      }
      std::generate_n(results, number_count_, [&] { return next++; });
      numbers_kernel_->run(addresses.data(), numbers_workspace_.data());
    }
  }

  Station& station_for(const UpdatePiece& piece) {
    const Device& device = piece.slot->parameter->device();
    const auto known = std::ranges::find(stations_, device, &Station::device);
    return known != stations_.end() ? *known : stations_.emplace_back(Station{device});
  }

  Kernel& kernel_for(const UpdatePiece& piece) {
    // Rounded up for a table's rows, whose number changes, so that few kernels serve.
    const std::int64_t count =
        piece.range.row_count > 0
            ? static_cast<std::int64_t>(std::bit_ceil(static_cast<std::size_t>(piece.range.count)))
            : piece.range.count;
    Station& station = station_for(piece);
    std::unique_ptr<Kernel>& kernel = station.kernels[count];
    if (!kernel) {
      formula_.elements.extents = {count};
      kernel = state_of(station.device).backend().prepare(formula_.elements, {});
    }
    if (station.workspace.size() < kernel->workspace_bytes())
      station.workspace = Block(station.device, kernel->workspace_bytes(), Pool::scratch);
    return *kernel;
  }

  void add_launch(const UpdatePiece& piece, std::size_t index) {
    Station& station = station_for(piece);
    const RangeArrays arrays = arrays_of(piece.range);
    auto* numbers = reinterpret_cast<double*>(station.numbers.data()) + index * number_count_;
    station.count += piece.range.count;
    Launch& one = station.launches.emplace_back(Launch{&kernel_for(piece), {}});
    std::ranges::transform(formula_.operands, one.addresses.begin(), [&](std::size_t k) -> void* {
      return k < array_inputs ? arrays[k] : numbers + (k - array_inputs);
    });
  }

  /// A GPU takes longer to launch a small kernel than to run it. So launches that repeat become one
  /// replay, in which several run at once.
  static void record_if_steady(Station& station) {
    constexpr std::size_t branches = 8;
    Backend& backend = state_of(station.device).backend();
    if (!backend.can_capture()) return;
    if (station.launches != station.last_launches) {
      station.replay.reset();
      station.last_launches = station.launches;
      return;
    }
    if (station.replay || station.launches.size() < 2 || station.workspace.size() > 0) return;
    const Backend::Use use(backend);
    bool is_settled = true;
    for (const Launch& one : station.launches) is_settled &= one.kernel->settled();
    if (!is_settled) return;
    station.replay = backend.capture([&] {
      for (std::size_t i = 0; i < station.launches.size(); ++i) {
        const std::size_t earlier = i - branches;
        backend.record_after({&earlier, i < branches ? 0U : 1U});
        station.launches[i].kernel->run(station.launches[i].addresses.data(), nullptr);
      }
    });
  }

  void run(Station& station) {
    DeviceState& device = state_of(station.device);
    const Backend::Use use(device.backend());
    const auto launch = [&] {
      if (station.replay) return station.replay->launch();
      for (const Launch& one : station.launches)
        one.kernel->run(one.addresses.data(), station.workspace.data());
    };
    if (!device.timeline || station.launches.empty()) return launch();
    Work work{.kernel = "update", .op = name(), .shapes = fmt::format("[{}]", station.count)};
    work.bytes = static_cast<double>(station.count * (formula_.operands.size() - number_count_) *
                                     size_of(formula_.elements.compute));
    device.timeline->time(&device, work, launch);
  }

  Context context_;  ///< first, so that the devices outlive the kernels
  Backend& host_;
  SplitFormula formula_;
  std::size_t number_count_;  ///< for each piece
  std::unique_ptr<Kernel> numbers_kernel_;
  Block numbers_workspace_;
  std::vector<double> numbers_;  ///< each has room for a number in the model's type
  std::vector<Station> stations_;
};

}  // namespace
}  // namespace detail

Optimizer elementwise_optimizer(const Scope& scope, const ElementwiseRule& rule, Location where) {
  if (!rule.update) detail::fail_at(where, "{}: the rule needs an update function", rule.name);
  detail::require_trainable_type(scope);
  return detail::make_optimizer(
      scope, std::make_unique<detail::FormulaRule>(detail::state_of(scope), rule, where),
      {rule.learning_rate, rule.weight_decay, false});
}

}  // namespace ebb
