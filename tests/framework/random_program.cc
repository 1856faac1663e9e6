// Random programs: reads, marks, backward passes and updates between random expressions.
#include "tests/framework/random_program.h"

#include <algorithm>

#include "framework/ir/tape.h"

namespace ebb::test {
namespace {

constexpr double learning_rate = 0.01;

std::array<Passes, 8> pass_sets(unsigned seed) {
  return {Passes{},
          Passes::none(),
          Passes{.fusion = false},
          Passes{.placement = false},
          Passes{.plan_reuse = false},
          Passes{.replay = false},
          Passes{.batching = false},
          parts_of_fusion(seed % 255)};
}

const char* scope_of(std::size_t weight) { return weight % 2 == 0 ? "even" : "odd"; }

}  // namespace

RandomProgram::RandomProgram(const Context& context, unsigned seed)
    : context_(context),
      seed_(seed),
      dtype_(seed % 3 == 0 ? DType::f32 : DType::f64),
      structure_(seed),
      data_(~seed),
      weights_{{{3}}, {{4}}, {{3, 4}}, {{4, 4}}, {{2, 3}}, {{}}, {{2, 2, 3}}, {{2, 2, 3, 3}}} {
  for (const Passes& passes : pass_sets(seed)) {
    const Model model(context, {.dtype = dtype_});
    lanes_.push_back(
        {model, Graph(context, {.passes = passes}), SGD(model, {.learning_rate = learning_rate})});
  }
  for (std::size_t k = 0; k < weights_.size(); ++k) {
    const Device& device = any_device();
    for (Lane& lane : lanes_) {
      lane.parameters.push_back(
          lane.model.scope(scope_of(k))
              .add(std::to_string(k), weights_[k].shape, init::constant(0), {.device = device}));
    }
  }
}

std::int64_t RandomProgram::choose(std::int64_t count) {
  return (static_cast<std::int64_t>(structure_()) + (until_twist_-- == 0 ? 1 : 0)) % count;
}

Numbers RandomProgram::draw(const Shape& shape) {
  Numbers numbers(shape.size());
  for (double& x : numbers) x = static_cast<double>(data_() >> 8) / (1 << 23) - 1;
  return numbers;
}

/// Most programs stay on one device, since only those can be replayed.
const Device& RandomProgram::any_device() {
  return choose(3) == 0 && seed_ % 4 == 1 ? context_.device("cpu") : context_.device();
}

/// All lanes must fail alike or not at all, and only for a reason that the program has given.
bool RandomProgram::attempt(const std::function<void(std::size_t)>& action) {
  std::string first;
  for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
    CAPTURE(lane);
    std::string message;
    try {
      action(lane);
    } catch (const Error& error) {
      message = error.what();
    }
    if (lane == 0) first = message;
    if (message != first) FAIL("\"", message, "\" differs from \"", first, "\"");
  }
  const auto says = [&](const char* text) { return first.find(text) != std::string::npos; };
  const bool excused = (updated_ && says("has been updated")) || says("differentiated again");
  if (!first.empty() && !excused) FAIL(first);
  return first.empty();
}

/// The f64 tolerance allows for the casts through f32.
void RandomProgram::compare(const Numbers& actual, const Numbers& expected) const {
  REQUIRE(actual.size() == expected.size());
  double scale = 1;
  for (const double x : expected) scale = std::max(scale, std::abs(x));
  const double tolerance = scale * (dtype_ == DType::f32 ? 5e-4 : 2e-5);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= tolerance) continue;
    FAIL("element ", i, " is ", actual[i], ", not ", expected[i]);
  }
}

void RandomProgram::read(const Value& x) {
  const Numbers expected = oracle_.values(x.expected);
  attempt([&](std::size_t i) { compare(x.lanes[i].to_vector<double>(), expected); });
}

void RandomProgram::differentiate() {
  // Which inner values a gradient is written in is Ebb's choice, so a gradient of a gradient is
  // defined only for leaves.
  const Value x =
      std::exchange(differentiated_, true) ? parameter(choose(std::ssize(weights_))) : any();
  Value y = scalar(binary(any()));
  // A view that y does not use gets the slope of what it shows, which the oracle does not know.
  const detail::Handle& node = detail::handle_of(x.lanes[0]);
  if (detail::Tape::of(node, "", {}).signature(node.index).op->has(detail::Op::is_view)) {
    const Value term = scalar(x);
    y = record(oracle_.combine(Kind::add, y.expected, term.expected), y, term,
               [](const Expr& p, const Expr& q) { return p + q; });
  }
  Exprs slopes(lanes_.size());
  if (!attempt([&](std::size_t i) { slopes[i] = grad(y.lanes[i], x.lanes[i]); })) return;
  const Array expected = oracle_.gradients(y.expected.ids[0], {x.expected})[0];
  // The product makes it a node of its own, where the gradient is one that exists already.
  record(expected, [&](std::size_t i) { return slopes[i] * 1; });
}

void RandomProgram::backward() {
  Value loss = any();
  if (loss.shape().size() != 1) loss = scalar(loss);
  const std::int64_t only = choose(6);  // 0 and 1 name a scope
  const bool done = attempt([&](std::size_t i) {
    BackwardOptions options;
    if (only < 2) options.only = lanes_[i].model.scope(scope_of(only));
    lanes_[i].graph.backward(loss.lanes[i], options);
  });
  if (done) {
    std::vector<Array> leaves;
    for (const Use& use : uses_) leaves.push_back(use.leaves);
    const std::size_t size = oracle_.size();
    const std::vector<Array> gradients = oracle_.gradients(loss.expected.ids[0], leaves);
    for (std::size_t k = 0; k < uses_.size(); ++k) {
      if (only < 2 && scope_of(uses_[k].weight) != scope_of(only)) continue;
      Numbers& total = weights_[uses_[k].weight].gradient;
      for (std::size_t i = 0; i < total.size(); ++i) total[i] += oracle_.value(gradients[k].ids[i]);
    }
    oracle_.truncate(size);
  }
  for (std::size_t k = 0; k < weights_.size(); ++k) {
    CAPTURE(k);
    attempt([&](std::size_t i) {
      compare(lanes_[i].parameters[k].gradient().to_vector<double>(), weights_[k].gradient);
    });
  }
}

void RandomProgram::step() {
  attempt([&](std::size_t i) { lanes_[i].optimizer.step(); });
  updated_ = true;
  for (Weight& weight : weights_) {
    for (std::size_t i = 0; i < weight.values.size(); ++i) {
      weight.values[i] -= learning_rate * std::exchange(weight.gradient[i], 0);
    }
  }
}

void RandomProgram::set_weight(std::size_t weight) {
  weights_[weight].values = draw(weights_[weight].shape);
  for (Lane& lane : lanes_) lane.parameters[weight].set(weights_[weight].values);
  updated_ = true;
}

void RandomProgram::revert() {
  if (marks_.empty()) return;
  marks_.resize(1 + choose(std::ssize(marks_)));
  for (Lane& lane : lanes_) {
    lane.marks.resize(marks_.size());
    lane.graph.revert(lane.marks.back());
    if (values_.size() > marks_.back()) {
      CHECK_ERROR(values_.back().lanes[&lane - lanes_.data()].shape(), "stale");
    }
  }
  values_.resize(marks_.back());
}

void RandomProgram::clear() {
  for (Lane& lane : lanes_) {
    lane.graph.clear();
    lane.marks.clear();
  }
  values_.clear();
  uses_.clear();
  marks_.clear();
  oracle_.truncate(0);
  updated_ = differentiated_ = false;
}

void RandomProgram::act() {
  const std::int64_t kind = choose(100);
  if (kind < 66) {
    expression();
  } else if (kind < 76) {
    read(any());
  } else if (kind < 83) {
    backward();
  } else if (kind < 86) {
    differentiate();
  } else if (kind < 89) {
    attempt([&, x = any()](std::size_t i) { lanes_[i].graph.keep(x.lanes[i]); });
  } else if (kind < 93) {
    marks_.push_back(values_.size());
    for (Lane& lane : lanes_) lane.marks.push_back(lane.graph.mark());
  } else if (kind < 96) {
    revert();
  } else if (kind == 96) {
    const std::size_t k = choose(std::ssize(weights_));
    weights_[k].trainable = !weights_[k].trainable;
    for (Lane& lane : lanes_) lane.parameters[k].set_trainable(weights_[k].trainable);
  } else if (kind < 99) {
    step();
  } else if (choose(2) == 0) {
    set_weight(choose(std::ssize(weights_)));
  } else {
    clear();
  }
}

void RandomProgram::run(bool twist) {
  for (std::size_t k = 0; k < weights_.size(); ++k) {
    set_weight(k);
    weights_[k].gradient.assign(weights_[k].values.size(), 0);
    weights_[k].trainable = true;
    for (Lane& lane : lanes_) lane.parameters[k].set_trainable(true);
  }
  for (Lane& lane : lanes_) lane.optimizer.zero_grad();
  clear();
  structure_.seed(seed_);
  until_twist_ = twist ? static_cast<int>(data_() % 100) : -1;
  for (unsigned action = 0; action < 10 + seed_ % 31; ++action) {
    CAPTURE(action);
    act();
  }
  backward();
  // Whatever the plans chose to keep along the way is read back too.
  read(any());
  for (std::size_t k = values_.size(); k > 0;
       k -= std::min<std::size_t>(k, 1 + choose(k / 4 + 1))) {
    read(values_[k - 1]);
  }
}

// EBB_FIRST_SEED and EBB_SEEDS choose the programs, to repeat a failure or to search for longer.
TEST_EVERYWHERE("random programs agree with the oracle under every set of passes") {
  const Context context = context_on(device);
  const unsigned first = from_environment("EBB_FIRST_SEED", device == "simulated" ? 1000 : 0);
  const unsigned count =
      from_environment("EBB_SEEDS", device == "cpu" ? 1000 : (device == "gpu" ? 40 : 200));
  std::uint64_t reused = 0, replays = 0;
  for (unsigned seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    RandomProgram program(context, seed);
    // A plan is captured in its second run, and the capture is reused in the third.
    const int rounds = device == "cpu" ? 3 : 4;
    for (int round = 0; round < rounds; ++round) {
      CAPTURE(round);
      program.run(round == rounds - 1);
    }
    reused += program.statistics().plans_reused;
    replays += program.statistics().replays;
  }
  CHECK(reused >= count);
  if (device == "simulated") CHECK(replays >= count);
}

}  // namespace ebb::test
