// The last step of every loss.
#pragma once

#include <ebb/losses.h>
#include <ebb/reductions.h>

#include "framework/ir/tape.h"

namespace ebb::detail {

inline Expr reduce_losses(const Expr& losses, Reduce reduction) {
  if (reduction == Reduce::none || type_of(losses).shape.rank() == 0) return losses;
  return reduction == Reduce::sum ? sum(losses) : mean(losses);
}

}  // namespace ebb::detail
