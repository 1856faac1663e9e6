// The linear-chain CRF: its loss by the forward algorithm, and Viterbi decoding on the host.
#include <ebb/arithmetic.h>
#include <ebb/cell.h>
#include <ebb/crf.h>
#include <ebb/indexing.h>
#include <ebb/reductions.h>
#include <ebb/shaping.h>

#include <algorithm>
#include <tuple>

#include "nodes/layers/layer_operands.h"
#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

constexpr const char* crf_name = "CRF";

/// Replaces -inf with a number whose exp is 0 as well. If nothing leads to some tag, its logsumexp
/// would otherwise be -inf, which anomaly mode reports.
Expr floored(const Expr& x) { return maximum(x, constant_for(x, -1e30)); }

/// The parameter in the graph of x, in f32 at least.
Expr wide_beside(const Expr& x, const Parameter& parameter) {
  return widened(beside(x, parameter, crf_name));
}

// `paths` [tags] is the log of the summed weights of all labellings so far that end in each tag,
// less the score of the true one. Each position moves the greatest of those to `total`, which is
// f64. That keeps the numbers small, and so precise, at any length.

/// The paths and the total.
using Position = std::pair<Expr, Expr>;

Position less_peak(const Expr& paths) {
  const Expr peak = finite_peak(paths, 0);
  return {paths - peak, cast(squeeze(peak, 0), DType::f64)};
}

struct First {
  Parameter start;

  Position operator()(const Expr& scores, const Expr& tag) const {
    const Expr paths = wide_beside(scores, start) + widened(scores);
    return less_peak(paths - pick(paths, tag));
  }
};

struct Next {
  Parameter transitions;

  /// `move` is the true transition's place in the flattened matrix.
  Position operator()(const Expr& paths, const Expr& total, const Expr& scores, const Expr& move,
                      const Expr& tag) const {
    const Expr matrix = wide_beside(scores, transitions), wide = widened(scores);
    const Expr truth = pick(flatten(matrix), move) + pick(wide, tag);
    const auto [rest, peak] =
        less_peak(logsumexp(floored(unsqueeze(paths, 1) + matrix), 0) + (wide - truth));
    return {rest, total + peak};
  }
};

struct Last {
  Parameter end;

  Expr operator()(const Expr& paths, const Expr& total, const Expr& tag) const {
    const Expr scores = wide_beside(paths, end);
    return total + cast(logsumexp(paths + scores) - pick(scores, tag), DType::f64);
  }
};

/// `weights` has the rows start, end and then those of the transitions; `scores` one row for each
/// position. Ties go to the lower tag.
std::vector<int> viterbi(std::span<const double> weights, std::span<const double> scores,
                         std::size_t tags) {
  const std::size_t length = scores.size() / tags;
  if (length == 0) return {};
  std::vector<double> best(tags), next(tags);
  std::vector<int> previous(scores.size());
  for (std::size_t tag = 0; tag < tags; ++tag) best[tag] = weights[tag] + scores[tag];
  for (std::size_t t = 1; t < length; ++t) {
    for (std::size_t from = 0; from < tags; ++from) {
      for (std::size_t to = 0; to < tags; ++to) {
        const double score = best[from] + weights[(2 + from) * tags + to];
        if (from > 0 && score <= next[to]) continue;
        next[to] = score;
        previous[t * tags + to] = static_cast<int>(from);
      }
    }
    for (std::size_t tag = 0; tag < tags; ++tag) best[tag] = next[tag] + scores[t * tags + tag];
  }
  for (std::size_t tag = 0; tag < tags; ++tag) best[tag] += weights[tags + tag];

  std::vector<int> path(length);
  path.back() = static_cast<int>(std::ranges::max_element(best) - best.begin());
  for (std::size_t t = length - 1; t > 0; --t) {
    path[t - 1] = previous[t * tags + static_cast<std::size_t>(path[t])];
  }
  return path;
}

/// The tape of a sequence that is not empty.
Tape& require_scores(std::span<const Expr> scores, std::int64_t tags, Location where) {
  Tape& tape = Tape::of(handle_of(scores[0]), crf_name, where);
  const Shape shape{tags};
  for (const Expr& row : scores) {
    require_shape(crf_name, "the scores of a position", tape, {row, where}, shape);
  }
  return tape;
}

}  // namespace

struct CRF::Parts {
  std::int64_t tags;
  Parameter start, end, transitions;
  Cell<First> first{First{start}};
  Cell<Next> next{Next{transitions}};
  Cell<Last> last{Last{end}};
};

CRF::CRF(const Scope& scope, Integer tags, Location where) {
  require_positive(crf_name, "the number of tags", tags, where);
  const Initializer small = init::uniform(-0.1, 0.1);
  const detail::ParameterTransaction transaction(scope);
  parts_ = std::make_shared<Parts>(Parts{tags, scope.add("start_transitions", {tags}, small),
                                         scope.add("end_transitions", {tags}, small),
                                         scope.add("transitions", {tags, tags}, small)});
}

Expr CRF::loss(Operands scores, const std::vector<int>& tags) const {
  const std::span<const Expr> rows = scores.values;
  if (rows.size() != tags.size()) {
    fail_at(scores.where, "CRF: there are scores for {} positions but tags for {}", rows.size(),
            tags.size());
  }
  if (rows.empty()) fail_at(scores.where, "CRF: an empty sequence has no loss; leave it out");
  for (const int tag : tags) {
    if (tag < 0 || tag >= parts_->tags) {
      fail_at(scores.where, "CRF: the tag {} is outside the range [0, {})", tag, parts_->tags);
    }
  }
  const Tape::Site site(require_scores(rows, parts_->tags, scores.where), scores.where, crf_name);
  auto [paths, total] = parts_->first(rows[0], tags[0]);
  for (std::size_t t = 1; t < rows.size(); ++t) {
    std::tie(paths, total) =
        parts_->next(paths, total, rows[t], tags[t - 1] * parts_->tags + tags[t], tags[t]);
  }
  return cast(parts_->last(paths, total, tags.back()), type_of(rows[0]).dtype);
}

std::vector<int> CRF::decode(Operands scores) const {
  return decode_all({std::vector(scores.values.begin(), scores.values.end())}, scores.where)[0];
}

std::vector<std::vector<int>> CRF::decode_all(const std::vector<std::vector<Expr>>& sequences,
                                              Location where) const {
  std::vector<std::vector<int>> paths(sequences.size());
  std::vector<Expr> rows;
  for (const std::vector<Expr>& sequence : sequences) {
    rows.insert(rows.end(), sequence.begin(), sequence.end());
  }
  if (rows.empty()) return paths;

  const Tape::Site site(require_scores(rows, parts_->tags, where), where, crf_name);
  const auto enter = [&](const Parameter& parameter) {
    return reshape(beside({rows[0], where}, parameter, crf_name), {-1, parts_->tags});
  };
  const std::vector<double> values = concatenate({enter(parts_->start), enter(parts_->end),
                                                  enter(parts_->transitions), stack(rows)})
                                         .to_vector<double>(where);
  const auto tags = static_cast<std::size_t>(parts_->tags);
  std::size_t row = 2 + tags;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const std::size_t length = sequences[i].size();
    paths[i] = viterbi(values, std::span(values).subspan(row * tags, length * tags), tags);
    row += length;
  }
  return paths;
}

}  // namespace ebb
