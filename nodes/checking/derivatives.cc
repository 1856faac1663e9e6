// Jacobians, Hessians, their products with vectors and per-sample gradients, all in reverse mode.
#include <ebb/derivatives.h>

#include "framework/graph/grad.h"
#include "framework/graph/recorder.h"
#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

/// The gradients of xs, if those of ys are vs.
std::vector<Expr> pull_back(const std::vector<Expr>& ys, const std::vector<Expr>& xs,
                            const std::vector<Expr>& vs, const char* action, Location where) {
  Tape& tape = Tape::of(handle_of(ys[0]), action, where);
  const auto floating = [&](const Expr& e) {
    const NodeId id = tape.id_of(handle_of(e), action, where);
    if (!is_floating(e.dtype())) {
      fail_at(where, "{}: an expression of type {} has no gradient", action, e.dtype());
    }
    return id;
  };
  std::vector<Seed> seeds;
  for (std::size_t k = 0; k < ys.size(); ++k) {
    const Seed& seed = seeds.emplace_back(Seed{floating(ys[k]), floating(vs[k])});
    if (tape[seed.node].type != tape[seed.gradient].type) {
      fail_at(where, "{}: the vector must be {} {} on {}, not {} {} on {}", action, ys[k].dtype(),
              ys[k].shape(), ys[k].device().name(), vs[k].dtype(), vs[k].shape(),
              vs[k].device().name());
    }
    tape.recorder()->check_differentiable(handle_of(sum(ys[k])).index, action, where);
  }
  std::vector<NodeId> sources(xs.size());
  std::ranges::transform(xs, sources.begin(), floating);
  return gradients_from(tape, seeds, sources);
}

void require_one_element(const Operand& y, const char* action) {
  recorder_of(y, action).check_differentiable(handle_of(y).index, action, y.where);
}

void require_vectors(const std::vector<Expr>& xs, const std::vector<Expr>& vs, const char* action,
                     Location where) {
  if (!xs.empty() && xs.size() == vs.size()) return;
  fail_at(where, "{}: needs a vector for each of one or more expressions, not {} for {}", action,
          vs.size(), xs.size());
}

Operand first_loss(const Operands& losses) {
  if (losses.values.empty()) fail_at(losses.where, "per_sample_gradients: there are no losses");
  return {losses.values[0], losses.where};
}

}  // namespace

Expr vector_jacobian_product(Operand y, Operand x, Operand v) {
  return pull_back({y}, {x}, {v}, "vector_jacobian_product", y.where)[0];
}

Expr jacobian_vector_product(Operand y, const std::vector<Expr>& xs, const std::vector<Expr>& vs) {
  constexpr const char* action = "jacobian_vector_product";
  require_vectors(xs, vs, action, y.where);
  // The vector-Jacobian product is linear in its vector, so differentiating it by any vector gives
  // J v.
  const Expr any = constant_for(y, 0, type_of(y, action).shape);
  return pull_back(pull_back({y}, xs, {any}, action, y.where), {any}, vs, action, y.where)[0];
}

Expr jacobian_vector_product(Operand y, Operand x, Operand v) {
  return jacobian_vector_product(y, std::vector<Expr>{x}, std::vector<Expr>{v});
}

Expr jacobian(Operand y, Operand x) {
  const Tape::Site site(y, "jacobian");
  const Type &result = type_of(y), &source = type_of(x, "jacobian");
  if (result.shape.rank() + source.shape.rank() > max_rank) {
    fail_at(y.where, "jacobian: {} by {} has more than {} axes; flatten one of them", result.shape,
            source.shape, max_rank);
  }
  const Shape shape = joined(result.shape, source.shape);
  if (shape.size() == 0) return constant_for(x, 0, shape);
  const Expr elements = reshape(y, {-1}), one = constant_for(y, 1, {1});
  std::vector<Expr> rows;
  for (std::int64_t i = 0; i < result.shape.size(); ++i) {
    rows.push_back(pull_back({slice(elements, 0, i, i + 1)}, {x}, {one}, "jacobian", y.where)[0]);
  }
  return reshape(stack(rows), shape);
}

std::vector<Expr> hessian_vector_product(Operand y, const std::vector<Expr>& xs,
                                         const std::vector<Expr>& vs) {
  constexpr const char* action = "hessian_vector_product";
  require_vectors(xs, vs, action, y.where);
  require_one_element(y, action);
  return pull_back(grad(y, xs), xs, vs, action, y.where);
}

Expr hessian_vector_product(Operand y, Operand x, Operand v) {
  return hessian_vector_product(y, std::vector<Expr>{x}, std::vector<Expr>{v})[0];
}

Expr hessian(Operand y, Operand x) {
  require_one_element(y, "hessian");
  return jacobian({grad(y, x), y.where}, x);
}

std::vector<Expr> per_sample_gradients(Operands losses, const std::vector<Expr>& xs) {
  constexpr const char* action = "per_sample_gradients";
  first_loss(losses);
  std::vector<std::vector<Expr>> rows(xs.size());
  for (const Expr& loss : losses.values) {
    require_one_element({loss, losses.where}, action);
    const std::vector<Expr> own = grad({loss, losses.where}, xs);
    for (std::size_t i = 0; i < xs.size(); ++i) rows[i].push_back(own[i]);
  }
  const Tape::Site site(first_loss(losses), action);
  std::vector<Expr> stacks(xs.size());
  for (std::size_t i = 0; i < xs.size(); ++i) stacks[i] = stack(rows[i]);
  return stacks;
}

std::vector<Expr> per_sample_gradients(Operands losses, const Scope& scope) {
  Recorder& recorder = recorder_of(first_loss(losses), "per_sample_gradients");
  std::vector<Expr> xs;
  for (const Parameter& each : scope.parameters()) {
    if (each.trainable()) xs.push_back(recorder.parameter(state_of(each), losses.where));
  }
  return per_sample_gradients(losses, xs);
}

}  // namespace ebb
