// The stack machine of pickles. Python's pickletools module describes its opcodes.
#include "framework/formats/pickle.h"

#include <cstring>

#include "devices/base/fail.h"

namespace ebb::detail {
namespace {

/// A byte of the file may make a value of 80. A state dictionary needs about 20 for each tensor.
constexpr std::size_t most_pickled_values = 1 << 23;

[[noreturn]] void reject_pickle() { fail("its pickle is damaged"); }

}  // namespace

std::uint64_t Unpickler::number(std::size_t bytes) {
  std::uint64_t value = 0;
  std::memcpy(&value, next_(bytes).data(), bytes);
  return value;
}

std::string Unpickler::line() {
  std::string text;
  for (char letter = 0; (letter = next_(1)[0]) != '\n';) text += letter;
  return text;
}

Pickled* Unpickler::push(Pickled value) {
  if (values_.size() == most_pickled_values)
    fail("its pickle has more than {} values", most_pickled_values);
  return stack_.emplace_back(&values_.emplace_back(std::move(value)));
}

Pickled*& Unpickler::top() {
  if (stack_.empty()) reject_pickle();
  return stack_.back();
}

std::vector<Pickled*> Unpickler::pop_from(std::size_t first) {
  if (first > stack_.size()) reject_pickle();
  std::vector<Pickled*> taken(stack_.data() + first, stack_.data() + stack_.size());
  stack_.resize(first);
  return taken;
}

std::vector<Pickled*> Unpickler::pop_to_mark() {
  if (marks_.empty()) reject_pickle();
  const std::size_t first = marks_.back();
  marks_.pop_back();
  return pop_from(first);
}

void Unpickler::add_to_top(const std::vector<Pickled*>& items, bool are_pairs) {
  using enum Pickled::Kind;
  Pickled& target = *top();
  if (target.kind == call && !are_pairs) return;  // an object that acts as a list
  const bool fits =
      are_pairs ? items.size() % 2 == 0 && (target.kind == dictionary || target.kind == call)
                : target.kind == list;
  if (!fits) reject_pickle();
  target.items.insert(target.items.end(), items.begin(), items.end());
}

void Unpickler::remember(std::uint64_t key) {
  // Keys count up, from 1 in Python 2.
  if (key > memo_.size() + 1) reject_pickle();
  if (key >= memo_.size()) memo_.resize(key + 1);
  memo_[key] = top();
}

void Unpickler::recall(std::uint64_t key) {
  if (key >= memo_.size() || !memo_[key]) reject_pickle();
  stack_.push_back(memo_[key]);
}

void Unpickler::apply(unsigned char opcode) {
  using enum Pickled::Kind;
  const auto push_integer = [&](std::uint64_t bits) {
    push({integer, static_cast<std::int64_t>(bits)});
  };
  const auto push_text = [&](std::size_t width) {
    push({text, 0, std::string(next_(number(width)))});
  };
  const auto push_all = [&](Pickled::Kind kind, std::vector<Pickled*> items) {
    push({kind, 0, {}, std::move(items)});
  };
  const auto push_other = [&](std::uint64_t bytes) {
    next_(bytes);
    push({});
  };
  const auto push_signed = [&](std::uint64_t bytes) {
    if (bytes == 0 || bytes > 8) return bytes == 0 ? push_integer(0) : push_other(bytes);
    const std::uint64_t sign = std::uint64_t{1} << (8 * bytes - 1);
    push_integer((number(bytes) ^ sign) - sign);
  };
  switch (opcode) {
    case 0x80: next_(1); break;  // PROTO
    case 0x95: next_(8); break;  // FRAME
    case '(': marks_.push_back(stack_.size()); break;
    case '0': pop(1); break;
    case '1': pop_to_mark(); break;
    case 'N': push_other(0); break;
    case 'G': push_other(8); break;  // BINFLOAT
    case 0x88:
    case 0x89: push_integer(opcode == 0x88); break;  // NEWTRUE, NEWFALSE
    case 'K': push_integer(number(1)); break;
    case 'M': push_integer(number(2)); break;
    case 'J': push_signed(4); break;
    case 0x8a: push_signed(number(1)); break;  // LONG1
    case 0x8b: push_signed(number(4)); break;  // LONG4
    case 'C':
    case 'U':
    case 0x8c: push_text(1); break;
    case 'B':
    case 'T':
    case 'X': push_text(4); break;
    case 0x8d:
    case 0x8e:
    case 0x96: push_text(8); break;
    case ')':
    case ']':
    case 0x8f: push({list}); break;
    case '}': push({dictionary}); break;
    case 0x85:
    case 0x86:
    case 0x87: push_all(list, pop(opcode - 0x84)); break;  // TUPLE1 to TUPLE3
    case 't':
    case 0x91: push_all(list, pop_to_mark()); break;
    case 'a': add_to_top(pop(1), false); break;
    case 'e':
    case 0x90: add_to_top(pop_to_mark(), false); break;
    case 's': add_to_top(pop(2), true); break;
    case 'u': add_to_top(pop_to_mark(), true); break;
    case 'c': {  // GLOBAL
      const std::string module = line();
      push({global, 0, module + '.' + line()});
      break;
    }
    case 0x93: {  // STACK_GLOBAL. A long text that is recalled often must not fill memory.
      const std::vector<Pickled*> parts = pop(2);
      push({global, 0, parts[0]->text.substr(0, 100) + '.' + parts[1]->text.substr(0, 100)});
      break;
    }
    case 0x92: pop(1); [[fallthrough]];  // NEWOBJ_EX
    case 'R':
    case 0x81: push_all(call, pop(2)); break;  // REDUCE, NEWOBJ
    case 'b': pop(1); break;                   // BUILD: an object's attributes are left out
    case 'Q': push_all(reference, pop(1)); break;
    case 'q': remember(number(1)); break;
    case 'r': remember(number(4)); break;
    case 0x94: remember(memo_.size()); break;
    case 'h': recall(number(1)); break;
    case 'j': recall(number(4)); break;
    default: fail("its pickle is damaged, or has the unknown opcode {:#x}", opcode);
  }
}

const Pickled& Unpickler::read() {
  stack_.clear();
  memo_.clear();
  marks_.clear();
  for (char opcode = 0; (opcode = next_(1)[0]) != '.';) apply(static_cast<unsigned char>(opcode));
  return *top();
}

}  // namespace ebb::detail
