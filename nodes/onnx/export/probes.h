// Recording a function at several sizes, as listings that differ in nothing but numbers.
#pragma once

#include <ebb/listing.h>
#include <ebb/onnx.h>

namespace ebb::detail::onnx::exporting {

using Function = std::function<std::vector<Expr>(Graph&, const std::vector<Expr>&)>;

/// All that stands in the way of an export, each thing once.
class Problems {
 public:
  void add(std::string problem);
  void add(const std::string& called, Location where, std::string_view reason);
  /// An error that lists them, if there are any.
  void report() const;

 private:
  std::vector<std::string> lines_;
};

struct Probe {
  std::map<std::string, std::int64_t> sizes;  ///< of the dynamic axes
  Graph graph;
  Listing listing = {};  ///< with only the ops that the outputs need
};

/// If the function fails at some size or records other ops, that is a problem, and at most one
/// probe is given.
std::vector<Probe> record_probes(const Context& context, const Function& function,
                                 const OnnxExportOptions& options,
                                 std::span<const std::string_view> whole, Problems& problems);

/// Replaces each stack of values that were computed alike from the positions of an axis with that
/// computation on the whole axis. So the listing no longer grows with the axis. The ops that this
/// adds are last, out of order.
void roll_up_sequences(Listing& listing);

}  // namespace ebb::detail::onnx::exporting
