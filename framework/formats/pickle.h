// Python's pickles as plain data. A call that one asks for is noted, and never made.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

namespace ebb::detail {

/// Values may share items, and contain themselves.
struct Pickled {
  enum class Kind : std::uint8_t {
    other,       ///< None, or a number that is not an i64
    integer,     ///< or a bool
    text,        ///< or bytes
    global,      ///< of a class or function, as the text "module.name"
    list,        ///< or a tuple or a set
    dictionary,  ///< whose items are keys and values in turn
    call,        ///< whose items are the function, the arguments, and then as for a dictionary
    reference    ///< to data outside the pickle, which its one item describes
  };
  Kind kind = Kind::other;
  std::int64_t integer = 0;
  std::string text = {};
  std::vector<Pickled*> items = {};
};

class Unpickler {
 public:
  /// `next` gives so many further bytes, or throws if there are fewer.
  explicit Unpickler(std::function<std::string_view(std::uint64_t count)> next)
      : next_(std::move(next)) {}

  /// The next pickle, of protocol 2 to 5. It lives as long as this. Errors give only a reason.
  const Pickled& read();
  /// Of all the pickles so far.
  const std::deque<Pickled>& values() const { return values_; }

 private:
  void apply(unsigned char opcode);
  std::uint64_t number(std::size_t bytes);
  std::string line();
  Pickled* push(Pickled value);
  Pickled*& top();
  /// Takes the values from `first` on off the stack.
  std::vector<Pickled*> pop_from(std::size_t first);
  std::vector<Pickled*> pop(std::size_t count) { return pop_from(stack_.size() - count); }
  std::vector<Pickled*> pop_to_mark();
  void add_to_top(const std::vector<Pickled*>& items, bool are_pairs);
  void remember(std::uint64_t key);
  void recall(std::uint64_t key);

  std::function<std::string_view(std::uint64_t)> next_;
  std::deque<Pickled> values_;
  std::vector<Pickled*> stack_, memo_;
  std::vector<std::size_t> marks_;
};

}  // namespace ebb::detail
