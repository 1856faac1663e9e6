// Optional primitives by their definitions, for a simulated GPU, and results to compare with.
#pragma once

#include "devices/base/convert.h"
#include "tests/framework/simulated_gpu.h"
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {

inline Numbers fetch_all(const void* from, DType dtype, std::int64_t count) {
  CHECK(reinterpret_cast<std::uintptr_t>(from) % 16 == 0);
  Numbers values(count);
  detail::convert(from, dtype, values.data(), DType::f64, values.size());
  return values;
}

inline void store_all(const Numbers& values, DType dtype, void* to) {
  CHECK(reinterpret_cast<std::uintptr_t>(to) % 16 == 0);
  detail::convert(values.data(), DType::f64, to, dtype, values.size());
}

/// For a batch of 1.
inline void run_defined(const detail::Product& p, void* const* operands) {
  REQUIRE(p.batch == 1);
  const auto at = [](const detail::Product::Matrix& matrix, std::int64_t i, std::int64_t j) {
    return matrix.transposed ? j * matrix.pitch + i : i * matrix.pitch + j;
  };
  const Numbers a = fetch_all(operands[0], p.dtype, at(p.a, p.m - 1, p.k - 1) + 1);
  const Numbers b = fetch_all(operands[1], p.dtype, at(p.b, p.k - 1, p.n - 1) + 1);
  const Numbers bias = p.biased ? fetch_all(operands[2], p.dtype, p.n) : Numbers(p.n);
  const int added = p.biased ? 3 : 2;
  const DType stored = p.wide ? DType::f32 : p.dtype;
  Numbers c = p.has_residual || p.accumulate ? fetch_all(operands[added], stored, p.m * p.n)
                                             : Numbers(p.m * p.n);
  for (std::int64_t i = 0; i < p.m * p.n; ++i) {
    c[i] += bias[i % p.n];
    for (std::int64_t k = 0; k < p.k; ++k) c[i] += a[at(p.a, i / p.n, k)] * b[at(p.b, k, i % p.n)];
    if (p.rectified && c[i] < 0) c[i] = 0;
  }
  store_all(c, stored, operands[added + p.has_residual]);
}

/// Without dropout, and for a width of 1, which keeps it quick.
inline void run_defined(const detail::Attention& a, void* const* operands) {
  const auto given = [&](int i, std::int64_t batch, std::int64_t head, std::int64_t position) {
    return batch * a.strides[i][0] + head * a.strides[i][1] + position * a.strides[i][2];
  };
  const auto fetch = [&](int i, std::int64_t heads, std::int64_t positions) {
    return fetch_all(operands[i], a.dtype, given(i, a.batch - 1, heads - 1, positions - 1) + 1);
  };
  const Numbers q = fetch(0, a.heads, a.queries), k = fetch(1, a.key_heads, a.keys);
  const Numbers v = fetch(2, a.key_heads, a.keys);
  const bool forward = a.kind == detail::Attention::Kind::forward;
  const std::int64_t rows = a.batch * a.heads * a.queries;
  const auto saved = [&](int i, DType dtype) {
    return forward ? Numbers(rows) : fetch_all(operands[i], dtype, rows);
  };
  Numbers y = saved(5, a.dtype), logs = saved(6, DType::f32), dy = saved(7, a.dtype);
  const auto [samples, heads, queries] = a.mask;
  const Numbers mask = fetch_all(operands[4], a.dtype, samples * heads * queries * a.keys);
  Numbers dq(rows), dk(a.batch * a.key_heads * a.keys), dv(dk.size()), ds(rows * a.keys);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t i = row % a.queries, head = row / a.queries % a.heads;
    const std::int64_t batch = row / a.queries / a.heads, shared = head / (a.heads / a.key_heads);
    const std::int64_t own = (batch * a.queries + i) * a.heads + head;
    const double query = a.scale * q[given(0, batch, head, i)];
    double total = 0;
    for (std::int64_t j = 0; j < a.keys && (!a.causal || j <= i); ++j) {
      const double key = k[given(1, batch, shared, j)], value = v[given(2, batch, shared, j)];
      const double added =
          mask.empty()
              ? 0
              : mask[((batch % samples * heads + head % heads) * queries + i % queries) * a.keys +
                     j];
      const double weight = std::exp(query * key + added - logs[row]);
      const double slope = weight * dy[own] * (value - y[own]);
      const std::int64_t other = (batch * a.keys + j) * a.key_heads + shared;
      total += weight;
      ds[row * a.keys + j] = slope;
      if (forward) y[own] += weight * value;
      dq[own] += slope * a.scale * key;
      dk[other] += slope * query;
      dv[other] += weight * dy[own];
    }
    if (total == 0 && a.is_short) continue;
    y[own] /= total;
    logs[row] = std::log(total);
  }
  if (forward) {
    store_all(y, a.dtype, operands[5]);
    return store_all(logs, DType::f32, operands[6]);
  }
  if (a.gives_scores) store_all(ds, a.dtype, operands[11]);
  for (int i = 0; i < 3; ++i) {
    const Numbers& slopes = i == 0 ? dq : i == 1 ? dk : dv;
    const std::int64_t run = a.interleaves() ? a.heads : std::ssize(slopes);
    for (std::int64_t first = 0; first < std::ssize(slopes); first += run) {
      store_all(Numbers(slopes.begin() + first, slopes.begin() + first + run), a.dtype,
                static_cast<std::byte*>(operands[8 + i]) + 3 * first * size_of(a.dtype));
    }
  }
}

/// Checks a result and its gradients on such a GPU against the CPU's, which offers neither.
inline void check_offered(DType dtype, double tolerance, int least_runs,
                          const std::function<Expr(Graph&, const Model&)>& build) {
  int runs = 0;
  const auto results = [&](const Context& context) {
    const Model model(context);
    Graph graph(context, {.precision = dtype, .passes = {.replay = false}});
    const Expr y = build(graph, model);
    graph.keep(y);
    graph.backward(weighted_sum(graph, y));
    Numbers all = numbers(y);
    for (const Parameter& parameter : model.parameters()) {
      for (const double value : numbers(parameter.gradient())) all.push_back(value);
    }
    return all;
  };
  const Context offering = context_on("simulated");
  auto& gpu = static_cast<SimulatedGpu&>(detail::state_of(offering.device()).backend());
  gpu.run_optional = [&](const detail::Primitive& primitive, void* const* operands) {
    ++runs;
    if (const auto* product = std::get_if<detail::Product>(&primitive)) {
      return run_defined(*product, operands);
    }
    run_defined(std::get<detail::Attention>(primitive), operands);
  };
  check_close(results(offering), results(context_on("cpu")), tolerance);
  CHECK(runs >= least_runs);
}

inline Expr wave_parameter(Graph& graph, const Model& model, const Shape& shape) {
  const std::size_t number = model.parameters().size();
  const Parameter added = model.add(std::to_string(number), shape, init::constant(0));
  added.set(wave(shape.size(), static_cast<double>(number)));
  return graph.parameter(added);
}

/// Of y and of each parameter's gradient, each relative to its largest.
template <class Build>
Numbers scaled_results(const Context& context, DType dtype, const Build& build) {
  const Model model(context);
  Graph graph(context, {.precision = dtype});
  const Expr y = build(graph, model);
  graph.keep(y);
  graph.backward(weighted_sum(graph, y));
  Numbers all;
  const auto add = [&](const Numbers& own) {
    const double largest = std::abs(std::ranges::max(own, {}, [](double v) { return v * v; }));
    for (const double value : own) all.push_back(value / largest);
  };
  add(numbers(y));
  for (const Parameter& parameter : model.parameters()) add(numbers(parameter.gradient()));
  return all;
}

}  // namespace ebb::test
