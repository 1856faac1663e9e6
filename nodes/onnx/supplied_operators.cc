// Operators that the user supplies, and the view of a node that they are given.
#include "nodes/onnx/call.h"

namespace ebb {

using namespace detail::onnx;

Graph& OnnxNode::graph() const { return call_.recording().graph(); }
std::int64_t OnnxNode::version() const { return call_.version(); }

std::size_t OnnxNode::inputs() const { return call_.inputs(); }
bool OnnxNode::has_input(std::size_t i) const { return call_.has_input(i); }
Expr OnnxNode::input(std::size_t i) const { return call_.x(i); }
std::size_t OnnxNode::outputs() const { return call_.outputs(); }

bool OnnxNode::has(const std::string& name) const { return call_.has(name); }

std::int64_t OnnxNode::integer(const std::string& name,
                               std::optional<std::int64_t> otherwise) const {
  return otherwise && !has(name) ? *otherwise : call_.single<Integers>(name);
}

double OnnxNode::number(const std::string& name, std::optional<double> otherwise) const {
  return otherwise && !has(name) ? *otherwise : call_.single<Reals>(name);
}

std::string OnnxNode::text(const std::string& name,
                           const std::optional<std::string>& otherwise) const {
  return otherwise && !has(name) ? *otherwise : call_.single<Texts>(name);
}

Integers OnnxNode::integers(const std::string& name) const {
  return call_.attribute<Integers>(name);
}

Reals OnnxNode::numbers(const std::string& name) const { return call_.attribute<Reals>(name); }
Texts OnnxNode::texts(const std::string& name) const { return call_.attribute<Texts>(name); }

Expr OnnxNode::tensor(const std::string& name) const {
  return call_.upload(*call_.attribute<SharedArray>(name));
}

namespace detail::onnx {

SuppliedOperators by_full_name(const std::vector<OnnxOperator>& operators) {
  SuppliedOperators table;
  for (const OnnxOperator& each : operators) {
    const std::string name = full_name(each.domain, each.name);
    if (each.name.empty() || !each.record) {
      fail("the supplied operator '{}' needs both a name and a function", name);
    }
    if (!table.emplace(name, std::make_shared<OnnxOperator>(each)).second) {
      fail("the operator {} is supplied twice", name);
    }
  }
  return table;
}

void record_supplied(const OnnxOperator& op, Call& call) {
  const std::vector<Expr> results = op.record(OnnxNode(call));
  for (std::size_t i = results.size(); i < call.outputs(); ++i) {
    if (call.wants(i)) fail("the supplied function gave no result for output {}", i);
  }
  for (const Expr& result : results) call.give(result);
}

}  // namespace detail::onnx
}  // namespace ebb
