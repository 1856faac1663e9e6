// Checking a list of links against the parameters, and counting their rows.
#include "framework/model/links.h"

#include <algorithm>

#include "devices/base/fail.h"

namespace ebb::detail {
namespace {

std::int64_t row_count(const Shape& shape) { return shape.rank() > 0 ? shape[0] : 1; }

/// Adds a part's rows to the tensor, which already has those of other parts.
void join_rows(LinkedRows& whole, LinkedRows& part) {
  Shape shape = part.shape;
  if (shape.rank() > 0) shape[0] = row_count(whole.shape);
  if (shape != whole.shape || shape.rank() == 0 || part.transposed != whole.transposed) {
    fail("links: \"{}\" cannot hold both \"{}\" and \"{}\", whose rows differ", part.tensor,
         whole.parameter->name, part.parameter->name);
  }
  part.first_in_tensor = whole.shape[0];
  whole.shape[0] += static_cast<std::int64_t>(part.rows);
}

}  // namespace

std::vector<LinkedRows> resolve_links(std::span<const TensorLink> links, const Scope& scope,
                                      std::span<ParameterState* const> parameters) {
  std::map<std::string, std::int64_t> shares;
  for (const TensorLink& link : links) ++shares[link.parameter];
  std::map<const ParameterState*, std::vector<LinkedRows>> parts;
  std::map<std::string, LinkedRows> tensors;
  for (const TensorLink& link : links) {
    ParameterState* parameter = state_of(scope).find(scope.prefix() + link.parameter);
    if (!parameter)
      fail("links: the model has no parameter named \"{}{}\"", scope.prefix(), link.parameter);
    Shape shape = parameter->shown_shape();
    if (link.transposed && shape.rank() != 2)
      fail("links: \"{}\" is {}, and only a matrix can be transposed", parameter->name, shape);
    const std::int64_t all = row_count(shape), rows = link.rows != 0 ? std::int64_t{link.rows}
                                                                     : all / shares[link.parameter];
    if (rows < 0 || rows > all)
      fail("links: \"{}\" is {}, so it cannot share {} rows", parameter->name, shape, rows);
    if (shape.rank() > 0) shape[0] = rows;
    std::vector<LinkedRows>& own = parts[parameter];
    const std::size_t first = own.empty() ? 0 : own.back().first_in_parameter + own.back().rows;
    own.push_back({link.tensor, parameter, shape, static_cast<std::size_t>(rows), first, 0,
                   link.transposed, true});
    const auto [whole, is_new] = tensors.emplace(link.tensor, own.back());
    if (!is_new) join_rows(whole->second, own.back());
  }

  std::vector<LinkedRows> resolved;
  for (ParameterState* parameter : parameters) {
    const Shape& shape = parameter->shown_shape();
    const auto rows = static_cast<std::size_t>(row_count(shape));
    const std::vector<LinkedRows>& own = parts[parameter];
    if (own.empty()) {
      const std::string name = parameter->name_within(scope);
      if (tensors.contains(name))
        fail(
            "links: \"{}\" is linked to another parameter, so the one of that name needs a link "
            "too",
            name);
      resolved.push_back({name, parameter, shape, rows});
    } else if (const std::size_t linked = own.back().first_in_parameter + own.back().rows;
               linked != rows) {
      fail("links: \"{}\" has {} rows, but its links have {}", parameter->name, rows, linked);
    }
    for (const LinkedRows& part : own)
      resolved.emplace_back(part).shape = tensors.at(part.tensor).shape;
  }
  return resolved;
}

}  // namespace ebb::detail
