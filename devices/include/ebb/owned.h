// The hidden state of a public class that can be moved but not copied.
#pragma once

#include <ebb/error.h>

#include <memory>
#include <string>

namespace ebb::detail {

/// A shared_ptr, so that `State` may be incomplete, and so that marks and checkpoints can watch it.
template <class State>
struct Owned : std::shared_ptr<State> {
  Owned(std::shared_ptr<State> state = {}) : std::shared_ptr<State>(std::move(state)) {}
  Owned(Owned&&) noexcept = default;
  Owned& operator=(Owned&&) noexcept = default;

  State& of(const char* owner) const {
    if (!*this) throw Error(std::string("this ") + owner + " has been moved from");
    return **this;
  }
};

}  // namespace ebb::detail
