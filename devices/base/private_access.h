// The library's way to the private members of its public classes.
#pragma once

#include <utility>

namespace ebb::detail {

/// Public headers only declare this friend, so a user's program cannot depend on what it reaches.
struct PrivateAccess {
  template <class T>
  static decltype(auto) state(const T& owner) {
    return owner.state();
  }
  template <class T>
  static const auto& handle(const T& value) {
    return value.handle_;
  }
  template <class T, class Argument>
  static T make(Argument&& argument) {
    return T(std::forward<Argument>(argument));
  }
};

/// What a Device, Tensor, Parameter, Scope, Graph or other such class stands for.
template <class T>
decltype(auto) state_of(const T& owner) {
  return PrivateAccess::state(owner);
}

/// The private handle inside an Expr or an Operand.
template <class T>
const auto& handle_of(const T& value) {
  return PrivateAccess::handle(value);
}

}  // namespace ebb::detail
