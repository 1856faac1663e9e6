// The handles that one call of a C function takes and gives.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "c_api/recording.h"

namespace ebb::c_api {

/// It notes the graph that the call records on, which gets the handles of the results.
class Call {
 public:
  /// The object lives until the call ends, even if another thread releases its handle.
  template <class T>
  T& object(ebb_handle handle, const char* kind, const char* name) {
    T* const found = static_cast<T*>(hold(handle, kind, name));
    if constexpr (std::is_same_v<T, Recording>) graph_ = found;
    return *found;
  }
  Operand expr(ebb_expr handle, const char* name);
  std::optional<Operand> optional_expr(ebb_expr handle, const char* name);
  std::vector<Expr> exprs(std::span<const ebb_expr> handles, const char* name);

  ebb_expr add(const Expr& value);
  /// Null for no value.
  ebb_expr add(const std::optional<Expr>& value);
  void add(const std::vector<Expr>& values, std::span<ebb_expr> handles, const char* name);

  // These are not inline, since every function has them.
  Call() noexcept;
  ~Call();

 private:
  void* hold(ebb_handle handle, const char* kind, const char* name);

  std::array<std::shared_ptr<void>, 2> objects_;  ///< no function takes more
  std::size_t count_ = 0;
  Recording* graph_ = nullptr;
};

inline Operands unplaced(std::span<const Expr> values) { return {values, nullptr, 0}; }

}  // namespace ebb::c_api
