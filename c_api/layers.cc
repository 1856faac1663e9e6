// Passes each layer the operands that it takes, and refuses others.
#include "c_api/layers.h"

#include <ebb/rearranging.h>
#include <ebb/shaping.h>

#include "c_api/call.h"
#include "c_api/status.h"

namespace ebb::c_api {

Expr apply_layer(const Layer& layer, Operand x, const std::optional<Operand>& memory,
                 const std::optional<Operand>& mask) {
  AttendOptions options;
  if (mask) options.mask = Expr(*mask);
  if (const auto* attention = std::get_if<MultiheadAttention>(&layer)) {
    return memory ? attention->cross(x, *memory, options) : (*attention)(x, options);
  }
  if (const auto* decoder = std::get_if<TransformerDecoderBlock>(&layer)) {
    if (!memory) refuse(EBB_INVALID_ARGUMENT, "a decoder block needs ebb_layer_attend's memory");
    return (*decoder)(x, *memory, options);
  }
  if (memory) refuse(EBB_INVALID_ARGUMENT, "this layer takes no memory");
  if (const auto* block = std::get_if<TransformerBlock>(&layer)) return (*block)(x, options);
  if (mask) refuse(EBB_INVALID_ARGUMENT, "this layer takes no mask");
  return std::get<PlainLayer>(layer)(x);
}

StackedResult apply_recurrent(const Recurrent& layer, Operand x,
                              const std::optional<Operand>& hidden,
                              const std::optional<Operand>& memory) {
  const auto rows = [](const std::optional<Operand>& value) {
    return value ? unbind(*value) : std::vector<Expr>();
  };
  RecurrentState initial;
  if (hidden || memory) initial = RecurrentState(unplaced(rows(hidden)), unplaced(rows(memory)));
  const RecurrentResult result = layer(unplaced(unbind(x)), initial);
  StackedResult stacked{
      stack(unplaced(result.outputs)), stack(unplaced(result.state.hidden())), {}};
  if (!result.state.memory().empty()) stacked.memory = stack(unplaced(result.state.memory()));
  return stacked;
}

}  // namespace ebb::c_api
