// Publishing copies of a model, and holding the latest.
#include "framework/model/snapshots.h"

#include <ebb/publisher.h>

#include "devices/base/fail.h"

namespace ebb {
namespace detail {

Snapshot& Snapshots::spare() {
  for (Snapshot& snapshot : snapshots_) {
    if (&snapshot != latest_ && snapshot.readers == 0) return snapshot;
  }
  return snapshots_.emplace_back(state_of(model_).context(), state_of(model_).dtype());
}

void Snapshots::publish() {
  if (publishing_.test_and_set()) {
    fail("publish: another thread is publishing too; call it from the thread that trains");
  }
  const auto finish = [](std::atomic_flag* flag) { flag->clear(); };
  const std::unique_ptr<std::atomic_flag, decltype(finish)> turn(&publishing_, finish);

  state_of(model_).settle_buffers();
  const Snapshot* const latest = latest_;
  for (std::size_t i = 0; latest && i < state_of(latest->copy).parameters().size(); ++i) {
    const ParameterState& now = state_of(model_).parameters()[i];
    if (now.dtype != state_of(latest->copy).parameters()[i].dtype)
      fail("publish: \"{}\" has been quantized since it was published; make a new Publisher",
           now.name);
  }
  Snapshot& snapshot = spare();
  ModelState& copy = state_of(snapshot.copy);
  for (const ParameterState& from : state_of(model_).parameters()) {
    if (from.index == copy.parameters().size()) {
      copy.add(from.name, from.shape, init::constant(0), {from.device(), from.dtype},
               from.is_buffer())
          .set_trainable(false);
      copy.parameters().back().quantized = from.quantized;
    }
    ParameterState& to = copy.parameters()[from.index];
    // A GPU does its work in order, so this comes after all that earlier readers gave it.
    from.backend().copy(to.memory(), from.values(), from.bytes());
    to.pending.reset();
    copy.replaced(to);
  }
  latest_ = &snapshot;
}

/// The publisher may start to overwrite a snapshot before the reader has counted itself. So the
/// reader checks afterwards that it is still the latest, which is never overwritten.
Snapshot& Snapshots::hold() {
  while (true) {
    Snapshot* snapshot = latest_;
    ++snapshot->readers;
    if (snapshot == latest_) return *snapshot;
    --snapshot->readers;
  }
}

}  // namespace detail

Publisher::Publisher(const Model& model) : state_(std::make_shared<detail::Snapshots>(model)) {}

void Publisher::publish() const { state_->publish(); }

}  // namespace ebb
