// The two large workloads.
#pragma once

#include "workloads.h"

namespace bench {

Loss char_gpt_for(int batch, const ebb::Context& context, const ebb::Model& model);
Loss resnet50_for(int batch, const ebb::Context& context, const ebb::Model& model);

template <int Batch>
Loss char_gpt(const ebb::Context& context, const ebb::Model& model) {
  return char_gpt_for(Batch, context, model);
}
template <int Batch>
Loss resnet50(const ebb::Context& context, const ebb::Model& model) {
  return resnet50_for(Batch, context, model);
}

}  // namespace bench
