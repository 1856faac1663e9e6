// Handing new weights from a thread that trains to threads that serve.
#pragma once

#include <ebb/model.h>

#include <memory>

namespace ebb {
namespace detail {
class Snapshots;
}

/// Keeps copies of a model's parameters and buffers for the graphs that follow it (Graph::follow),
/// so that the model can be trained while they run. Copies of the handle are the same publisher.
class Publisher {
 public:
  /// Publishes the present values.
  explicit Publisher(const Model& model);
  // A move makes a copy, so that no publisher is ever empty.
  Publisher(const Publisher&) = default;
  Publisher& operator=(const Publisher&) = default;

  /// Copies the present values; call it from the thread that updates the model. It never waits for
  /// a follower. It allocates only if followers hold every older copy, so there are at most two
  /// copies more than followers.
  void publish() const;

 private:
  friend struct detail::PrivateAccess;
  const std::shared_ptr<detail::Snapshots>& state() const { return state_; }

  std::shared_ptr<detail::Snapshots> state_;
};

}  // namespace ebb
