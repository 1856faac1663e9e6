// L-BFGS on a flat copy of the parameters, with its vectors on their device.
#include <ebb/arithmetic.h>
#include <ebb/buffer.h>
#include <ebb/checkpoint.h>
#include <ebb/lbfgs.h>
#include <ebb/reductions.h>
#include <ebb/shaping.h>

#include <algorithm>
#include <cmath>

#include "devices/base/fail.h"
#include "devices/base/rounding.h"
#include "framework/model/tensor_state.h"
#include "framework/training/array_graph.h"
#include "framework/training/optimizer_state.h"
#include "nodes/optimizers/line_search.h"

namespace ebb {
namespace detail {

/// In the usual letters, s is an iteration's change of the parameters, and y that of the gradient.
class LbfgsState final : SearchedLine {
 public:
  /// What one call leaves for the next. The tensors are this object's alone, so it overwrites them.
  struct Memory {
    std::int64_t iterations = 0;
    std::int64_t pairs = 0;          ///< of s and y so far, of which the latest are kept
    std::vector<double> curvatures;  ///< s . y of those that are kept
    double scale = 1;                ///< of the first guess at the inverse Hessian
    double length = 0;               ///< of the last step
    /// Its "direction" and the "gradient" before it, and pairs such as "s.7" and "y.7".
    TensorMap vectors;
  } memory;

  // Without batching, which would copy the history's vectors side by side.
  LbfgsState(const Scope& scope, const LBFGSOptions& options)
      : scope_(scope), options_(options), graph_(state_of(scope).context(), {.batching = false}) {}

  double minimize(const std::function<Expr()>& loss, Location where) {
    loss_ = &loss;
    where_ = where;
    evaluations_ = 0;
    list_parameters();
    here_ = evaluate(0);
    const double first_loss = here_.loss;
    if (here_.steepest <= options_.gradient_tolerance) return first_loss;
    for (int iteration = 1;; ++iteration) {
      const double reach = find_direction(), loss_before = here_.loss;
      if (std::isnan(here_.slope) || here_.slope > -options_.change_tolerance) break;
      const bool is_last = iteration == options_.max_iterations;
      take_step(reach, is_last);
      if (is_last || evaluations_ >= options_.max_evaluations ||
          here_.steepest <= options_.gradient_tolerance ||
          reach * memory.length <= options_.change_tolerance ||
          std::abs(here_.loss - loss_before) < options_.change_tolerance) {
        break;
      }
    }
    return first_loss;
  }

 private:
  static std::string pair_name(char letter, std::int64_t number) {
    return fmt::format("{}.{}", letter, number);
  }
  // Row by row first, since only short reductions fuse with what they reduce.
  static Expr inner(const Expr& a, const Expr& b) { return sum(sum(a * b, 1)); }
  static Expr largest(const Expr& vector) { return max(max(abs(vector), 1)); }
  static std::byte* data_of(const Tensor& tensor) { return state_of(tensor).block.data(); }
  const Device& device() const { return parameters_[0]->device(); }
  DType dtype() const { return state_of(scope_).dtype(); }
  Tensor new_vector() const { return Tensor::zeros(device(), shape_, dtype()); }
  Expr input(const Tensor& vector) {
    return graph_.input(device(), shape_, dtype(), vector.data());
  }
  void assign(const Tensor& vector, const Expr& value) {
    graph_.assign(data_of(vector), value, "LBFGS");
  }
  const Tensor& direction() const { return memory.vectors.at("direction"); }
  std::int64_t oldest_pair() const { return memory.pairs - std::ssize(memory.curvatures); }

  /// Makes the assignments, and gives the values of some scalars.
  template <std::size_t Count>
  std::array<double, Count> run(const Expr (&scalars)[Count]) {
    std::array<double, Count> numbers{};
    graph_.run(cast(stack(scalars), DType::f64), numbers);
    return numbers;
  }

  void list_parameters() {
    listed_.clear();
    std::int64_t count = 0;
    for (ParameterState& parameter : state_of(scope_).parameters()) {
      if (!contains(scope_, parameter) || !parameter.trainable || parameter.count == 0) continue;
      listed_.push_back(&parameter);
      count += static_cast<std::int64_t>(parameter.count);
    }
    if (listed_.empty())
      fail_at(where_, "LBFGS: the scope \"{}\" has nothing to train", scope_.prefix());
    graph_.clear();
    if (listed_ != parameters_) {
      if (!parameters_.empty()) memory.vectors.clear();
      parameters_ = listed_;
      const std::int64_t width = std::min<std::int64_t>(count, 1024);
      shape_ = {divide_up(count, width), width};
      scratch_.clear();
    }
    while (scratch_.size() < scratch_count) scratch_.push_back(new_vector());
    if (!memory_fits()) {
      memory = {.iterations = 0,
                .curvatures = {},
                .vectors = {{"direction", new_vector()}, {"gradient", new_vector()}}};
    }
    for (auto& [name, vector] : memory.vectors) vector = vector.to(device());
  }

  /// A checkpoint may have been saved when other parameters were frozen.
  bool memory_fits() const {
    const auto fits = [&](const std::string& name) {
      const auto entry = memory.vectors.find(name);
      return entry != memory.vectors.end() && entry->second.shape() == shape_ &&
             entry->second.dtype() == dtype();
    };
    if (memory.pairs < 0 || memory.iterations < memory.pairs) return false;
    for (std::int64_t pair = oldest_pair(); pair < memory.pairs; ++pair) {
      if (!fits(pair_name('s', pair)) || !fits(pair_name('y', pair))) return false;
    }
    return fits("direction") && fits("gradient");
  }

  /// Calls `visit` with each parameter and its part of a vector.
  template <class Visit>
  void for_each_part(const Tensor& vector, const Visit& visit) const {
    std::byte* part = data_of(vector);
    for (ParameterState* parameter : parameters_) {
      visit(*parameter, part);
      part += parameter->bytes();
    }
  }

  void set_parameters(const Tensor& vector) {
    state_of(scope_).begin_update();
    for_each_part(vector, [&](ParameterState& parameter, const std::byte* part) {
      copy_bytes(parameter.device(), parameter.values(), device(), part, parameter.bytes());
      parameter.model->updated(parameter);
    });
  }

  void move_along(double length) {
    assign(scratch_[trial], input(scratch_[origin]) + length * input(direction()));
    graph_.run();
    set_parameters(scratch_[trial]);
    moved_ = length;
  }

  /// At the parameters as they are. The gradient goes to that one of `scratch_`.
  LinePoint evaluate(int buffer) {
    ++evaluations_;
    const Expr loss = (*loss_)();
    // Only now, since a function in PyTorch's manner has called backward itself.
    for (ParameterState* parameter : parameters_) parameter->drop_gradient();
    run_backward({loss, where_}, scope_);
    state_of(scope_).journal.accept(&scope_);
    for_each_part(scratch_[buffer], [&](ParameterState& parameter, std::byte* part) {
      if (!parameter.has_gradient) return zero_bytes(device(), part, parameter.bytes());
      copy_bytes(device(), part, parameter.device(), parameter.gradient(), parameter.bytes());
      parameter.drop_gradient();
    });
    const Expr gradient = input(scratch_[buffer]);
    const auto [slope, steepest] = run({inner(gradient, input(direction())), largest(gradient)});
    return {0, loss.item(where_), slope, steepest, buffer};
  }

  LinePoint probe(double length, const LineBracket& kept) override {
    int buffer = 0;
    while (buffer == here_.buffer || buffer == kept[0].buffer || buffer == kept[1].buffer) ++buffer;
    move_along(length);
    LinePoint point = evaluate(buffer);
    point.length = length;
    return point;
  }

  /// Adds the last step to the history, if the loss curved upwards along it.
  void remember_step() {
    const Expr s = memory.length * input(direction());
    const Expr y = input(scratch_[here_.buffer]) - input(memory.vectors.at("gradient"));
    assign(scratch_[new_s], s);
    assign(scratch_[new_y], y);
    const auto [curvature, squares] = run({inner(s, y), inner(y, y)});
    if (!std::isfinite(curvature) || curvature <= 1e-10) return;
    const bool is_full = std::ssize(memory.curvatures) >= options_.history_size;
    if (!is_full) {
      memory.curvatures.reserve(memory.curvatures.size() + 1);
      for (const char letter : {'s', 'y'})
        memory.vectors[pair_name(letter, memory.pairs)] = new_vector();
    }
    for (const auto& [letter, fresh] : {std::pair('s', new_s), std::pair('y', new_y)}) {
      auto entry =
          memory.vectors.extract(pair_name(letter, is_full ? oldest_pair() : memory.pairs));
      entry.key() = pair_name(letter, memory.pairs);
      std::swap(entry.mapped(), scratch_[fresh]);
      memory.vectors.insert(std::move(entry));
    }
    if (is_full) memory.curvatures.erase(memory.curvatures.begin());
    memory.curvatures.push_back(curvature);
    ++memory.pairs;
    memory.scale = curvature / squares;
  }

  /// The two-loop recursion: the history's guess at the inverse Hessian, times a vector.
  Expr times_inverse_hessian(Expr x) {
    terms_.clear();
    for (std::size_t i = memory.curvatures.size(); i-- > 0;) {
      const std::int64_t pair = oldest_pair() + static_cast<std::int64_t>(i);
      const Expr s = input(memory.vectors.at(pair_name('s', pair)));
      const Expr y = input(memory.vectors.at(pair_name('y', pair)));
      const double curvature = memory.curvatures[i];
      x -= terms_.emplace_back(Term{s, y, curvature, inner(s, x) / curvature}).share * y;
    }
    x = x * memory.scale;
    for (; !terms_.empty(); terms_.pop_back()) {
      const auto& [s, y, curvature, share] = terms_.back();
      x += (share - inner(y, x) / curvature) * s;
    }
    return x;
  }

  /// Sets the direction and the slope along it, and gives its largest element.
  double find_direction() {
    if (memory.length != 0) remember_step();
    memory.length = 0;
    const Expr gradient = input(scratch_[here_.buffer]), found = times_inverse_hessian(-gradient);
    assign(direction(), found);
    assign(memory.vectors.at("gradient"), gradient);
    const auto [slope, reach, size] =
        run({inner(gradient, found), largest(found), sum(sum(abs(gradient), 1))});
    here_.length = 0;
    here_.slope = slope;
    first_length_ = options_.learning_rate * (memory.iterations == 0 ? std::min(1.0, 1 / size) : 1);
    return reach;
  }

  void take_step(double reach, bool is_last) {
    for_each_part(scratch_[origin], [&](const ParameterState& parameter, std::byte* part) {
      copy_bytes(device(), part, parameter.device(), parameter.values(), parameter.bytes());
    });
    try {
      if (options_.strong_wolfe) {
        here_ = search_line(
            *this, here_, first_length_,
            {options_.max_evaluations - evaluations_, options_.change_tolerance / reach});
        if (here_.length != moved_) move_along(here_.length);
      } else if (is_last) {
        move_along(first_length_);
      } else {
        here_ = probe(first_length_, {here_, here_});
      }
    } catch (...) {
      set_parameters(scratch_[origin]);
      throw;
    }
    memory.length = moved_;
    ++memory.iterations;
  }

  struct Term {
    Expr s, y;
    double curvature;
    Expr share;
  };
  /// Places in `scratch_`, after four for the gradients of a line search.
  enum Scratch : std::uint8_t { origin = 4, trial, new_s, new_y, scratch_count };

  Scope scope_;
  LBFGSOptions options_;
  ArrayGraph graph_;
  std::vector<ParameterState*> parameters_, listed_;
  Shape shape_;  ///< of a vector, which is held in rows, with zeros at the end of the last
  std::vector<Tensor> scratch_;
  std::vector<Term> terms_;

  // Of the current call.
  const std::function<Expr()>* loss_ = nullptr;
  Location where_;
  int evaluations_ = 0;
  LinePoint here_;
  double first_length_ = 0;  ///< to try along the direction
  double moved_ = 0;         ///< how far the parameters are from the origin
};

}  // namespace detail

LBFGS::LBFGS(const Scope& scope, const LBFGSOptions& options) {
  detail::require_trainable_type(scope);
  detail::require_range("learning_rate", options.learning_rate);
  detail::require_range("max_evaluations", options.max_evaluations);
  detail::require_range("gradient_tolerance", options.gradient_tolerance);
  detail::require_range("change_tolerance", options.change_tolerance);
  if (options.max_iterations < 1 || options.history_size < 1) {
    detail::fail("LBFGS: max_iterations and history_size must be at least 1, not {} and {}",
                 options.max_iterations, options.history_size);
  }
  LBFGSOptions whole = options;
  if (whole.max_evaluations == 0) {
    whole.max_evaluations = static_cast<int>(std::min<std::int64_t>(
        std::int64_t{whole.max_iterations} * 5 / 4, std::numeric_limits<int>::max()));
  }
  state_ = std::make_shared<detail::LbfgsState>(scope, whole);
}

double LBFGS::minimize(const std::function<Expr()>& loss, Location where) {
  if (!loss) detail::fail_at(where, "LBFGS: the loss function is empty");
  return state_.of("LBFGS").minimize(loss, where);
}

std::int64_t LBFGS::iterations() const { return state_.of("LBFGS").memory.iterations; }

void LBFGS::add_to(Checkpoint& checkpoint, const std::string& name) {
  detail::LbfgsState::Memory& memory = state_.of("LBFGS").memory;
  checkpoint.add(name, memory.vectors);
  checkpoint.add(name + ".iterations", memory.iterations);
  checkpoint.add(name + ".pairs", memory.pairs);
  checkpoint.add(name + ".curvatures", memory.curvatures);
  checkpoint.add(name + ".scale", memory.scale);
  checkpoint.add(name + ".length", memory.length);
}

}  // namespace ebb
