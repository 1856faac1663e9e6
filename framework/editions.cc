// Publishing copies of a model, and holding the latest.
#include "framework/editions.h"

#include <ebb/publisher.h>

#include "devices/fail.h"

namespace ebb {
namespace detail {

Edition& Editions::spare() {
  for (Edition& edition : editions_) {
    if (&edition != latest_ && edition.readers == 0) return edition;
  }
  return editions_.emplace_back(state_of(model_).context());
}

void Editions::publish() {
  if (publishing_.test_and_set()) {
    fail("publish: another thread is publishing too; call it from the thread that trains");
  }
  const auto finish = [](std::atomic_flag* flag) { flag->clear(); };
  const std::unique_ptr<std::atomic_flag, decltype(finish)> turn(&publishing_, finish);

  state_of(model_).settle_buffers();
  Edition& edition = spare();
  ModelState& copy = state_of(edition.copy);
  for (const ParameterState& from : state_of(model_).parameters()) {
    if (from.index == copy.parameters().size()) {
      copy.add(from.name, from.shape, init::constant(0), {from.device(), from.dtype},
               from.is_buffer())
          .set_trainable(false);
    }
    ParameterState& to = copy.parameters()[from.index];
    // A GPU does its work in order, so this comes after all that earlier readers gave it.
    state_of(from.device()).backend().copy(to.values(), from.values(), from.bytes());
    copy.replaced(to);
  }
  latest_ = &edition;
}

/// Once counted, a reader looks again: an edition that is still the latest is not being written,
/// and will not be while the count stands.
Edition& Editions::hold() {
  while (true) {
    Edition* edition = latest_;
    ++edition->readers;
    if (edition == latest_) return *edition;
    --edition->readers;
  }
}

ParameterState& Follower::held_copy_of(const ParameterState& parameter) const {
  auto& copies = state_of(held_->copy).parameters();
  if (parameter.index >= copies.size()) {
    fail(
        "\"{}\" was added after the weights that this graph follows were published; call "
        "publish(), and then graph.clear()",
        parameter.name);
  }
  return copies[parameter.index];
}

}  // namespace detail

Publisher::Publisher(const Model& model) : state_(std::make_shared<detail::Editions>(model)) {}

void Publisher::publish() const { state_->publish(); }

}  // namespace ebb
