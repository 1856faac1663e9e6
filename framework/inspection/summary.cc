// A model as a table.
#include <ebb/print.h>
#include <fmt/format.h>

#include "devices/base/fail.h"
#include "framework/inspection/array_summary.h"
#include "framework/inspection/text_table.h"
#include "framework/model/model_state.h"
#include "framework/model/tensor_state.h"

namespace ebb {

std::string summary(const Scope& scope) try {
  using namespace detail;
  require_parameters(scope, "summary");
  std::vector<TextRow> rows{{"name", "shape", "type", "device", "elements", "mean", "deviation"}};
  std::size_t elements = 0, trainable = 0, bytes = 0;
  std::vector<Parameter> all = scope.parameters();
  for (const Parameter& buffer : scope.buffers()) all.push_back(buffer);
  for (const Parameter& parameter : all) {
    const Tensor value = parameter.value();
    const auto count = static_cast<std::size_t>(value.shape().size());
    const ArraySummary summary =
        summarize(value.device(), state_of(value).block.data(), value.dtype(), count);
    const std::optional<Quantized>& quantized = state_of(parameter).quantized;
    std::string remarks = quantized ? fmt::format("{} bits ", bits_of(quantized->coding))
                          : state_of(parameter).is_buffer() ? "buffer "
                          : parameter.trainable()           ? ""
                                                            : "frozen ";
    if (summary.nans > 0) remarks += fmt::format("{} NaN ", summary.nans);
    if (summary.infinities > 0) remarks += fmt::format("{} infinite", summary.infinities);
    const auto measure = [&](double number) {
      return summary.finite > 0 ? fmt::format("{:.3g}", number) : "-";
    };
    rows.push_back({parameter.name(), to_string(value.shape()), to_string(value.dtype()),
                    value.device().name(), fmt::to_string(fmt::group_digits(count)),
                    measure(summary.mean), measure(summary.deviation()), remarks});
    elements += count;
    trainable += parameter.trainable() ? count : 0;
    bytes += state_of(parameter).bytes();
  }
  return text_table(rows, "<<<<>>><") +
         fmt::format("{} elements, {} of them trainable, in {}\n", fmt::group_digits(elements),
                     fmt::group_digits(trainable), with_prefix(static_cast<double>(bytes), "B"));
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("summary");
}

}  // namespace ebb
