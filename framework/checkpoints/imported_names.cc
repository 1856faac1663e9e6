// Loading an imported model from a file that was saved after an import with other options, which
// may have trained or tied other weights.
#include <algorithm>
#include <utility>

#include "framework/checkpoints/loading.h"
#include "framework/model/model_state.h"

namespace ebb::detail {
namespace {

/// Calls `visit` with the name within the scope, and the entry.
template <class Visit>
void for_each_imported(const Scope& scope, const Visit& visit) {
  auto& all = state_of(scope).imported;
  for (auto next = all.lower_bound(scope.prefix());
       next != all.end() && next->first.starts_with(scope.prefix()); ++next) {
    visit(next->first.substr(scope.prefix().size()), next->second);
  }
}

Shape tied_shape(const Shape& source, const ImportedName& tie) {
  return tie.transposed ? Shape{source[1], source[0]} : source;
}

std::vector<double> tied_values(std::vector<double> source, const Shape& shape,
                                const ImportedName& tie) {
  if (!tie.transposed) return source;
  const std::size_t rows = shape[0], columns = shape[1];
  std::vector<double> values(source.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = source[i % rows * columns + i / rows];
  return values;
}

}  // namespace

void Loading::match_imported(const std::string& prefix, const Scope& scope) {
  for_each_imported(scope, [&](const std::string& own, const ImportedName& imported) {
    const ParameterState* source = state_of(scope).find(imported.source);
    if (!source) return;
    const std::string name = prefix + own;
    const std::string source_name =
        contains(scope, *source) ? prefix + source->name_within(scope) : "";
    if (!imported.tied) {
      if (has(source_name)) names_.emplace(name, names_.at(source_name));
      return;
    }
    if (!has(name)) return;
    const FileTensor* copy = find(name, tied_shape(source->shape, imported), source->dtype);
    const FileTensor* first = has(source_name) ? find(source_name) : nullptr;
    if (!copy || (first && first->shape != source->shape)) return;
    if (!first ||
        read<double>(*copy) != tied_values(read<double>(*first), source->shape, imported)) {
      untied_.emplace_back(scope, own);
    }
  });
}

void Loading::pass_over_untrained(const std::string& prefix, const Scope& scope) {
  for_each_imported(scope, [&](const std::string& own, const ImportedName& imported) {
    const ParameterState* parameter = state_of(scope).find(scope.prefix() + own);
    if (!imported.tied && parameter && !parameter->is_buffer()) return;
    if (has(prefix + own)) find(prefix + own);
    for (const std::string& name : names_under(prefix + own + '.')) find(name);
  });
}

bool Loading::untie() {
  const auto is_claimed = [&](const auto& name) { return claimed_.contains(name.second); };
  if (untied_.empty() || !problems_.empty() ||
      !(options_.allow_unexpected || std::ranges::all_of(names_, is_claimed))) {
    return false;
  }
  for (const auto& [scope, name] : std::exchange(untied_, {})) {
    ModelState& model = state_of(scope);
    ImportedName& tie = model.imported.at(scope.prefix() + name);
    if (!tie.tied) continue;
    // It starts with the values that it has had, in case the load still fails.
    const Parameter source = model.handle(*model.find(tie.source));
    const auto values = tied_values(source.value().to_vector<double>(), source.shape(), tie);
    const Parameter own = scope.add(name, tied_shape(source.shape(), tie), init::constant(0));
    own.set(values);
    own.set_trainable(source.trainable());
    tie = {};
  }
  report_ = {};
  replaced_.clear();
  changes_.clear();
  pieces_.clear();
  return true;
}

}  // namespace ebb::detail
