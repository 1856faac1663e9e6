// What a model's buffers were before the rounds of the present step, so that a step that is
// refused leaves no trace in them.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "devices/memory/device_state.h"

namespace ebb {
class Scope;
}

namespace ebb::detail {

class ModelState;
struct ParameterState;

/// A round is what a graph records between two calls of clear(), and has a unique number. Its
/// updates of buffers join a step once it has had a backward pass. Until then they are not undone.
class BufferJournal {
 public:
  /// Where the saved values of one buffer stand.
  struct Entry {
    enum class Phase : std::uint8_t {
      none,
      recorded,  ///< its round has had no backward pass
      in_step,   ///< the next step decides on it
      passed,    ///< a step of another scope has been taken, but its own may yet be refused
      undone,    ///< a step of another scope has been refused, but its own may yet be taken
    };
    Phase phase = Phase::none;
    bool is_listed = false;
    std::uint64_t round = 0;  ///< of its latest update, or of the step that passed or undid it
    Block updated = {};       ///< the values that have been undone
  };

  std::uint64_t listed_round = 0;  ///< the latest in which a graph noted that it updates the model

  /// After this, keep_earlier() cannot fail for the buffer.
  void reserve(ParameterState& buffer);
  /// Where the caller must store the buffer's values before it changes them. Null if it need not.
  static std::byte* keep_earlier(ParameterState& buffer, std::uint64_t round) noexcept;
  void note_backward(std::uint64_t round) noexcept;
  /// Has this model's next step decide on another's updates too, such as a frozen backbone's.
  void include(const std::weak_ptr<ModelState>& other);
  /// The same for all that `leader` includes. They share its list, and the first step empties it.
  void follow(const BufferJournal& leader);

  /// Keeps the step's updates. `scope` may be null.
  void accept(const Scope* scope) { decide(scope, false); }
  /// Restores the buffers that the step's rounds have updated.
  void refuse(const Scope& scope) { decide(&scope, true); }

 private:
  using Models = std::vector<std::weak_ptr<ModelState>>;

  void decide(const Scope* scope, bool is_refused);
  /// This is final for the buffers in `scope`. For any other, a step of its own scope on the same
  /// round overrules it.
  void decide_own(const Scope* scope, bool is_refused);

  std::vector<ParameterState*> buffers_;
  std::shared_ptr<Models> included_ = std::make_shared<Models>();
  std::vector<std::shared_ptr<Models>> followed_;
  std::uint64_t backward_round_ = 0;  ///< the latest
};

}  // namespace ebb::detail
