// ConvNeXt-T, Swin-T and Whisper-tiny. With `full`, each has a GPU's batch.
#pragma once

#include "workloads.h"

namespace bench {

Loss convnext(bool full, const ebb::Context& context, const ebb::Model& model);
Loss swin(bool full, const ebb::Context& context, const ebb::Model& model);
Loss whisper(bool full, const ebb::Context& context, const ebb::Model& model);

}  // namespace bench
