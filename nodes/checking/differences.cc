// Finite differences along single elements and random directions.
#include "nodes/checking/differences.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "framework/graph/recorder.h"
#include "framework/model/tensor_state.h"

namespace ebb::detail {
namespace {

constexpr double boundless = std::numeric_limits<double>::infinity();
/// A flag in the number of a random direction: elements that are 0, where most kinks lie, stay put.
constexpr std::uint64_t spares_zeros = std::uint64_t{1} << 63;

/// One element at random from each of `count` stretches, as a fixed stride could follow a column.
/// If most have no gradient, as in an embedding table, only the others are candidates.
std::vector<std::size_t> sample_elements(std::span<const double> gradient, ElementRange range,
                                         std::size_t count, std::uint64_t seed) {
  std::vector<std::size_t> touched, samples;
  if (count == 0) return samples;
  for (std::size_t i = range.first; i < range.end; ++i) {
    if (gradient[i] != 0) touched.push_back(i);
  }
  const bool sparse = range.size() > count && !touched.empty() && 2 * touched.size() < range.size();
  const std::size_t candidates = sparse ? touched.size() : range.size();
  count = std::min(count, candidates);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = i * candidates / count,
                      stretch = (i + 1) * candidates / count - first;
    const std::size_t chosen =
        first + static_cast<std::size_t>(check_draw(seed, 0, i) * static_cast<double>(stretch));
    samples.push_back(sparse ? touched[chosen] : range.first + chosen);
  }
  return samples;
}

}  // namespace

void append_elements(std::vector<double>& all, const Expr& x) {
  const std::vector<double> values = x.to_vector<double>();
  all.insert(all.end(), values.begin(), values.end());
}

double check_draw(std::uint64_t seed, std::uint64_t stream, std::uint64_t position) {
  return philox({seed, ~stream}, position).words[0] * 0x1p-32;
}

Differences::Differences(const FlatGraph& graph, std::span<const NodeId> leaves,
                         std::vector<NodeId> ops, std::vector<Seed> seeds,
                         const GradientCheckOptions& options)
    : graph_(graph),
      options_(options),
      ops_(std::move(ops)),
      seeds_(std::move(seeds)),
      outer_mark_(graph_.owner().mark()) {
  Tape& tape = graph.tape();
  for (const Seed& seed : seeds_) append_elements(dy_, tape.expr(seed.gradient));
  for (const double dy : dy_) largest_dy_ = std::max(largest_dy_, std::abs(dy));
  for (const NodeId node : leaves) {
    const std::size_t first = x_.size();
    append_elements(x_, tape.expr(node));
    const NodeId stand_in =
        handle_of(tape.recorder()->input(tape.type(node), std::span(x_).subspan(first), {})).index;
    leaves_.push_back({node, stand_in, tape[stand_in].value, {first, x_.size()}});
  }
  mark_ = graph_.owner().mark();
  y_ = outputs();
}

Differences::~Differences() { graph_.owner().revert(outer_mark_); }

std::map<NodeId, NodeId> Differences::record() const {
  std::map<NodeId, NodeId> moved;
  for (const Leaf& leaf : leaves_) moved[leaf.node] = leaf.stand_in;
  graph_.record_again(ops_, moved);
  for (const Seed& seed : seeds_) moved.try_emplace(seed.node, seed.node);
  return moved;
}

std::vector<double> Differences::outputs() {
  const std::map<NodeId, NodeId> moved = record();
  std::vector<double> y;
  for (const Seed& seed : seeds_) append_elements(y, graph_.tape().expr(moved.at(seed.node)));
  graph_.owner().revert(mark_);
  return y;
}

std::vector<double> Differences::gradient_by_rules() {
  const std::map<NodeId, NodeId> moved = record();
  std::vector<Seed> seeds = seeds_;
  for (Seed& seed : seeds) seed.node = moved.at(seed.node);
  std::vector<NodeId> sources(leaves_.size());
  std::ranges::transform(leaves_, sources.begin(), &Leaf::stand_in);
  std::vector<double> gradient;
  for (const Expr& part : gradients_from(graph_.tape(), seeds, sources)) {
    append_elements(gradient, part);
  }
  graph_.owner().revert(mark_);
  return gradient;
}

void Differences::write(ElementRange range, std::span<const double> values) {
  for (const Leaf& leaf : leaves_) {
    const ElementRange part{std::max(range.first, leaf.range.first),
                            std::min(range.end, leaf.range.end)};
    if (part.first >= part.end) continue;
    write_elements(graph_.tape().expr(leaf.stand_in).device(),
                   static_cast<double*>(leaf.memory) + (part.first - leaf.range.first), DType::f64,
                   values.subspan(part.first - range.first, part.size()));
  }
}

Differences::Change Differences::change(ElementRange range, std::span<const double> direction,
                                        double step) {
  const std::span<const double> start = range.of(x_);
  std::vector<double> x(start.begin(), start.end());
  for (std::size_t i = 0; i < x.size(); ++i) x[i] += step * direction[i];
  write(range, x);
  const std::vector<double> y = outputs();
  write(range, start);

  // An output that stayed the same may hide a change below its last digit.
  double total = 0, changed = 0, largest = 0;
  for (std::size_t i = 0; i < y.size(); ++i) {
    if (dy_[i] == 0 || (y[i] == y_[i] && std::isinf(y[i]))) continue;
    const double term = std::abs(dy_[i] * y_[i]);
    largest = std::max(largest, term);
    if (y[i] == y_[i]) continue;
    total += dy_[i] * (y[i] - y_[i]);
    changed += term;
  }
  return {total, 4 * std::numeric_limits<double>::epsilon() * std::max(changed, largest)};
}

Differences::Change Differences::slope(ElementRange range, std::span<const double> direction,
                                       double step) {
  const Change above = change(range, direction, step), below = change(range, direction, -step);
  return {(above.value - below.value) / (2 * step),
          std::max(above.rounding, below.rounding) / step};
}

/// Random direction number `draw`. Each element's share is far from 0, so that one wrong element
/// shows. Draw 0 is not random: it moves every element forward.
std::vector<double> Differences::direction(ElementRange range, std::uint64_t draw) const {
  std::vector<double> shares(range.size());
  for (std::size_t i = range.first; i < range.end; ++i) {
    const double offset = draw == 0 ? 0.5 : 2 * check_draw(options_.seed, draw, i) - 1;
    const double share = offset + std::copysign(0.5, offset);
    const bool moves = std::isfinite(x_[i]) && (x_[i] != 0 || !(draw & spares_zeros));
    shares[i - range.first] = moves ? share * std::max(1.0, std::abs(x_[i])) : 0;
  }
  return shares;
}

/// The step sizes, in the order to try them. A smaller one may stop short of a nearby kink.
std::vector<double> Differences::steps(ElementRange range) const {
  std::vector all{options_.step, options_.step / 32, options_.step / 1024};
  const double size = range.size() == 1 ? std::abs(x_[range.first]) : 0;
  if (size == 0 || !std::isfinite(size)) return all;
  // Near a pole at 0, as for log, only a step in proportion to the element is small enough. Far
  // from 0, sin and softmax need one that is not; a power of 2 is added without rounding.
  const double last =
      size < 1 ? options_.step * size : std::ldexp(1, std::max(-10, std::ilogb(size) - 40)) / size;
  if (last > 0 && last < all.back()) all.push_back(last);
  return all;
}

Differences::Comparison Differences::compare(std::span<const double> gradient, ElementRange range,
                                             std::uint64_t draw) {
  const std::vector<double> shares = direction(range, draw);
  double analytic = 0, norm = 0;
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const double term = shares[i] == 0 ? 0 : shares[i] * gradient[range.first + i];
    analytic += term;
    norm = std::hypot(norm, term);
  }
  const double unit = draw == 0 && shares[0] != 0 ? shares[0] : 1;
  Comparison result{Verdict::kink, analytic / unit, 0, 0};
  const std::vector<double> tried = steps(range);
  for (const double step : tried) {
    const Change above = change(range, shares, step), below = change(range, shares, -step);
    const double numeric = (above.value - below.value) / (2 * step);
    const double allowed = options_.absolute_tolerance * largest_dy_ * unit +
                           options_.relative_tolerance * std::max(std::abs(numeric), norm) +
                           std::max(above.rounding, below.rounding) / step;
    const double error = std::abs(numeric - analytic);
    // A step this small may show only rounding.
    if (step < options_.step / 1024 && allowed > 1e-3 * std::max(norm, std::abs(numeric))) break;
    result.numeric = numeric / unit;
    if (!std::isfinite(analytic))
      return {Verdict::wrong, result.analytic, result.numeric, boundless};
    if (!std::isfinite(numeric)) continue;
    result.excess = error == 0 ? 0 : error / allowed;
    if (error <= allowed) return {Verdict::agrees, result.analytic, result.numeric, result.excess};

    // The slopes of a smooth function between five close points lie on a line.
    const double left = change(range, shares, -step / 2).value;
    const double right = change(range, shares, step / 2).value;
    const std::array rises{left - below.value, -left, right, above.value - right};
    const double roughness = (std::abs(rises[0] - 2 * rises[1] + rises[2]) +
                              std::abs(rises[1] - 2 * rises[2] + rises[3])) /
                             (step / 2);
    if (error <= 16 * roughness) continue;
    // A large element's step may pass over a whole wave, which then looks smooth.
    if (step * unit > 0x1p-10 && step > tried.back()) {
      const Change fine = slope(range, shares, tried.back());
      if (std::abs(fine.value - numeric) > error / 2 + fine.rounding) continue;
    }
    // Cancellation inside the function leaves noise, which shrinks as the step grows. So does the
    // slope of any bounded function, but that one is steady at a nearby step.
    const bool is_steady = std::abs(slope(range, shares, 0.7 * step).value - numeric) < error / 16;
    const double close = is_steady ? std::min(error / 4, std::abs(analytic) / 16) : error / 4;
    for (const double wide : {32 * options_.step, 512 * options_.step}) {
      const double coarse = slope(range, shares, wide).value;
      if (std::abs(coarse - analytic) < close)
        return {Verdict::kink, result.analytic, coarse / unit, 0};
    }
    return {Verdict::wrong, result.analytic, result.numeric, result.excess};
  }
  return result;
}

/// Finds a wrong element in a range, by following the half with the greater error.
std::size_t Differences::bisect(std::span<const double> gradient, ElementRange range,
                                std::uint64_t draw) {
  const auto badness = [&](ElementRange half) {
    const Comparison found = compare(gradient, half, draw);
    const double error = std::abs(found.analytic - found.numeric);
    return std::pair(found.verdict, std::isnan(error) ? boundless : error);
  };
  while (range.size() > 1) {
    const std::size_t middle = range.first + range.size() / 2;
    const ElementRange lower{range.first, middle}, upper{middle, range.end};
    range = badness(lower) >= badness(upper) ? lower : upper;
  }
  return range.first;
}

Examination Differences::examine(std::span<const double> gradient, ElementRange range,
                                 std::size_t samples) {
  Examination finding;
  std::pair<int, double> worst{-1, 0};
  const auto note = [&](const Comparison& found, std::int64_t index) {
    const bool is_wrong = found.verdict == Verdict::wrong;
    ++finding.checks;
    finding.kinks += found.verdict == Verdict::kink;
    finding.doubtful |= found.verdict != Verdict::agrees;
    finding.wrong |= is_wrong && index >= 0;
    // Wrong elements come first, by their errors; kinks last, as they show nothing.
    const double error = std::abs(found.analytic - found.numeric);
    const int rank = is_wrong ? 3 : found.verdict == Verdict::agrees ? 1 : 0;
    const std::pair badness(rank + (rank > 0 && index >= 0),
                            is_wrong && std::isfinite(error) ? error : found.excess);
    if (badness <= worst) return;
    worst = badness;
    finding.worst = {index, found.analytic, found.numeric};
  };
  if (range.size() == 0) return finding;
  std::vector<std::size_t> elements = sample_elements(gradient, range, samples, options_.seed);
  for (int draw = 1; draw <= options_.projections && elements.size() < range.size(); ++draw) {
    auto chosen = static_cast<std::uint64_t>(draw);
    Comparison found = compare(gradient, range, chosen);
    note(found, -1);
    if (found.verdict == Verdict::kink) found = compare(gradient, range, chosen |= spares_zeros);
    if (found.verdict != Verdict::wrong) continue;
    elements.push_back(bisect(gradient, range, chosen));
    break;
  }
  for (const std::size_t element : elements) {
    note(compare(gradient, {element, element + 1}, 0),
         static_cast<std::int64_t>(element - range.first));
  }
  return finding;
}

}  // namespace ebb::detail
