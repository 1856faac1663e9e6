// Finding the rows that a node uses.
#include "framework/graph/row_uses.h"

#include <algorithm>

namespace ebb::detail {

std::span<const RowUses::Use> RowUses::of(NodeId user, const Use* near) const {
  const Use *begin = uses_.data(), *end = begin + uses_.size();
  if (near && near - begin > 1 && near[-2].user < user) begin = near - 1;
  if (near && end - near > 2 && near[2].user > user) end = near + 2;
  begin = std::partition_point(begin, end, [&](const Use& use) { return use.user < user; });
  return {begin, std::find_if(begin, end, [&](const Use& use) { return use.user != user; })};
}

void RowUses::share(NodeId earlier, NodeId user, const ParameterState& parameter) {
  const std::span<const Use> found = of(earlier);
  for (const Use& use : std::vector(found.begin(), found.end())) {
    if (use.parameter == &parameter) add({user, use.parameter, use.row});
  }
}

void RowUses::mark_touched(const Plan& plan, const Request& request) const {
  std::span<const Use> found(uses_);
  for (const auto [user, reached] : plan.lookups) {
    found = of(request.nodes[user], found.data());
    for (const Use& use : found) {
      if ((reached & operand_bit(use.lookup)) && use.parameter->has_gradient &&
          (!request.only || contains(*request.only, *use.parameter))) {
        use.parameter->touched.add(use.row, use.parameter->shape[0]);
      }
    }
  }
}

}  // namespace ebb::detail
