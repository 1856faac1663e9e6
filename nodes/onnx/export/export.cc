// export_onnx: checks the names, records the probes, translates them and writes the file.
#include <ebb/read_file.h>

#include <set>

#include "devices/base/fail.h"
#include "nodes/onnx/export/translation.h"

namespace ebb::detail::onnx::exporting {
namespace {

Names checked_names(const OnnxExportOptions& options) {
  if (options.outputs.empty()) fail("the options must name at least one output");
  Names names = options.outputs;
  for (const OnnxExportInput& input : options.inputs) names.push_back(input.name);
  std::set<Name> seen;
  for (const Name& name : names) {
    if (name.empty()) fail("each input and output needs a name");
    if (!seen.insert(name).second) fail("two inputs or outputs have the name \"{}\"", name);
  }
  return names;
}

std::string model_bytes(const Context& context, const Function& function,
                        const OnnxExportOptions& options) {
  if (!function) fail("the function is empty");
  Builder file(checked_names(options));
  std::vector<std::string_view> whole;
  for (const Rule& rule : layer_rules()) whole.push_back(rule.name);
  Problems problems;
  const std::vector<Probe> probes = record_probes(context, function, options, whole, problems);
  if (!probes.empty()) {
    if (const std::size_t count = probes[0].listing.outputs.size(); count != options.outputs.size())
      fail("the function gives {} outputs, but the options name {}", count, options.outputs.size());
    translate(probes, options, context.device("cpu"), file, problems);
  }
  problems.report();
  return file.writer.finish();
}

}  // namespace
}  // namespace ebb::detail::onnx::exporting

void ebb::export_onnx(const std::string& path, const Context& context,
                      const detail::onnx::exporting::Function& function,
                      const OnnxExportOptions& options) {
  std::string bytes;
  try {
    bytes = detail::onnx::exporting::model_bytes(context, function, options);
  } catch (const Error& error) {
    const std::string_view reason = error.what();
    detail::fail("cannot export '{}':{}{}", path, reason.starts_with('\n') ? "" : " ", reason);
  }
  write_file(path, bytes);
}
