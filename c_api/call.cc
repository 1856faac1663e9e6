// Looks up a call's handles, and makes those of its results.
#include "c_api/call.h"

#include "c_api/status.h"

namespace ebb::c_api {

Call::Call() noexcept = default;
Call::~Call() = default;

void* Call::hold(ebb_handle handle, const char* kind, const char* name) {
  return (objects_.at(count_++) = find_entry(handle, kind, name).object).get();
}

Operand Call::expr(ebb_expr handle, const char* name) {
  const Entry entry = find_entry(handle, "ebb_expr", name);
  if (!graph_) graph_ = entry.graph;
  return {entry.expr, nowhere};
}

std::optional<Operand> Call::optional_expr(ebb_expr handle, const char* name) {
  if (handle == 0) return {};
  return expr(handle, name);
}

std::vector<Expr> Call::exprs(std::span<const ebb_expr> handles, const char* name) {
  std::vector<Expr> values;
  values.reserve(handles.size());
  for (const ebb_expr handle : handles) values.push_back(expr(handle, name));
  return values;
}

ebb_expr Call::add(const Expr& value) { return graph_->add(value); }
ebb_expr Call::add(const std::optional<Expr>& value) { return value ? add(*value) : 0; }

void Call::add(const std::vector<Expr>& values, std::span<ebb_expr> handles, const char* name) {
  if (values.size() != handles.size()) {
    refuse(EBB_INVALID_ARGUMENT, "there are {} {}, but room for {}", values.size(), name,
           handles.size());
  }
  for (std::size_t i = 0; i < values.size(); ++i) handles[i] = add(values[i]);
}

}  // namespace ebb::c_api
