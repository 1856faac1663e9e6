// Layers in a row.
#include <ebb/sequential.h>

namespace ebb {

Sequential::Step::Step(Expr (*function)(Operand)) : apply_(function) {}

Sequential::Sequential(std::initializer_list<Step> steps) : steps_(steps) {}

void Sequential::push_back(Step step) { steps_.push_back(std::move(step)); }

Expr Sequential::operator()(Operand x) const {
  Expr y = x;
  for (const Step& step : steps_) y = step.apply_({y, x.where});
  return y;
}

}  // namespace ebb
