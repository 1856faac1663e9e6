// einsum, as a chain of matrix products.
#include <ebb/products.h>
#include <ebb/rearranging.h>

#include <cmath>
#include <string>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

constexpr std::size_t most_einsum_operands = 64, longest_equation = 512;

bool has_letter(std::string_view letters, char letter) {
  return letters.find(letter) != std::string_view::npos;
}

/// An operand with a letter for each axis. Those of an ellipsis are digits, 0 for the last.
struct Labelled {
  Expr x;
  std::string letters;

  int axis(char letter) const { return static_cast<int>(letters.find(letter)); }
  /// In that order, with an axis of size 1 for each letter that it lacks.
  Expr arranged(const std::string& wanted) const {
    std::vector<int> order;
    Shape shape;
    for (const char letter : wanted) {
      const bool is_own = has_letter(letters, letter);
      if (is_own) order.push_back(axis(letter));
      shape.push_back(is_own ? type_of(x).shape[axis(letter)] : 1);
    }
    return reshape(permute(x, order), shape);
  }
};

/// It runs once for each set of shapes, so it is marked cold, which makes it small.
class Contraction {
 public:
  [[gnu::cold]] explicit Contraction(const Expansion& call) : where_(call.where) {
    for (std::size_t i = 0; i < call.attributes.size(); ++i) {
      const auto letters = call.attributes.as<std::array<char, 8>>(i);
      equation_.append(letters.data(), letters.size());
    }
    std::erase(equation_, '\0');
    sizes_.fill(-1);
    const std::size_t arrow = equation_.find("->");
    std::string left = equation_.substr(0, arrow) + ',';
    if (const auto count = std::ranges::count(left, ','); count != std::ssize(call.operands))
      refuse(fmt::format("it has {} operands, but {} were given", count, call.operands.size()));
    for (const NodeId operand : call.operands) {
      add_operand(call.tape.expr(operand), left.substr(0, left.find(',')));
      left.erase(0, left.find(',') + 1);
    }
    read_result(arrow);
  }

  [[gnu::cold]] Expr record() {
    for (Labelled& term : terms_) drop_broadcast_axes(term);
    for (std::size_t i = 0; i < terms_.size(); ++i) simplify(terms_[i], needed_beyond(i, i));
    while (terms_.size() > 1) {
      const auto [i, j] = cheapest_pair();
      terms_[i] = contracted(terms_[i], terms_[j], needed_beyond(i, j));
      terms_.erase(terms_.begin() + static_cast<std::ptrdiff_t>(j));
    }
    return terms_[0].arranged(result_);
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    fail_at(where_, "einsum: '{}': {}", equation_, reason);
  }

  std::int64_t& size_of_letter(char letter) { return sizes_.at(letter); }
  Shape sizes_of(const std::string& letters) const {
    if (letters.size() > max_rank) refuse(fmt::format("a step has over {} axes", max_rank));
    Shape shape;
    for (const char letter : letters) shape.push_back(sizes_.at(letter));
    return shape;
  }

  /// The letters, with "..." replaced by a digit for each axis that it stands for.
  std::string spelled_out(std::string letters, std::int64_t ellipsis_axes) const {
    const std::size_t dots = letters.find("...");
    if (dots != std::string::npos) letters.erase(dots, 3);
    for (const char letter : letters) {
      if ((letter | 32) < 'a' || (letter | 32) > 'z')
        refuse("an operand or the result may have only letters, and '...' once");
    }
    for (char digit = '0'; dots != std::string::npos && digit < '0' + ellipsis_axes; ++digit)
      letters.insert(dots, 1, digit);
    return letters;
  }

  void add_operand(const Expr& x, const std::string& given) {
    const Type& type = type_of(x);
    const std::int64_t unnamed = type.shape.rank() - std::ssize(spelled_out(given, 0));
    const Labelled term{x, spelled_out(given, unnamed)};
    if (std::ssize(term.letters) != type.shape.rank())
      refuse(fmt::format("'{}' does not fit {}", given, type.shape));
    if (!terms_.empty() && type.dtype != type_of(terms_[0].x).dtype)
      refuse(fmt::format("the types {} and {} differ", type_of(terms_[0].x).dtype, type.dtype));
    for (int axis = 0; const char letter : term.letters) {
      const std::int64_t own = type.shape[axis++], first = type.shape[term.axis(letter)];
      std::int64_t& size = size_of_letter(letter);
      if (size == -1 || size == 1) size = own;
      if (own == first && (own == size || own == 1)) continue;
      refuse(fmt::format("'{}' has the sizes {} and {}", letter < 'A' ? "..." : std::string{letter},
                         own == first ? size : first, own));
    }
    ellipsis_axes_ = std::max(ellipsis_axes_, unnamed);
    terms_.push_back(term);
  }

  void read_result(std::size_t arrow) {
    const bool is_given = arrow != std::string::npos;
    result_ = is_given ? equation_.substr(arrow + 2) : "...";
    for (char letter = 'A'; !is_given && letter <= 'z'; ++letter) {
      if (std::ranges::count(equation_, letter) == 1) result_ += letter;
    }
    result_ = spelled_out(result_, ellipsis_axes_);
    for (const char letter : result_) {
      if (size_of_letter(letter) < 0) refuse(fmt::format("no operand has '{}'", letter));
      if (result_.find(letter) != result_.rfind(letter))
        refuse(fmt::format("the result has '{}' twice", letter));
    }
    sizes_of(result_);
  }

  void drop_broadcast_axes(Labelled& term) {
    const Shape shape = type_of(term.x).shape;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      if (shape[axis] != size_of_letter(term.letters[axis])) term.letters.erase(axis, 1);
    }
    term.x = reshape(term.x, sizes_of(term.letters));
  }

  /// The letters of the result, and of all terms but those two.
  std::string needed_beyond(std::size_t i, std::size_t j) const {
    std::string needed = result_;
    for (std::size_t k = 0; k < terms_.size(); ++k) {
      if (k != i && k != j) needed += terms_[k].letters;
    }
    return needed;
  }

  /// Takes the diagonal for a repeated letter, and sums over those that are not needed.
  static void simplify(Labelled& term, const std::string& needed) {
    for (int axis = 0; axis < std::ssize(term.letters);) {
      const char letter = term.letters[axis];
      const int last = static_cast<int>(term.letters.rfind(letter)),
                end = static_cast<int>(term.letters.size()) - 1;
      if (last != axis) {
        term.x = diagonal(move_axis(move_axis(term.x, last, end), axis, end));
        term.letters.erase(last, 1).erase(axis, 1) += letter;
      } else if (!has_letter(needed, letter)) {
        term.x = sum(term.x, axis);
        term.letters.erase(axis, 1);
      } else {
        ++axis;
      }
    }
  }

  /// The letters of two terms, by their part in a matrix product.
  struct Roles {
    Roles(const Labelled& a, const Labelled& b, const std::string& needed) {
      for (const char letter : a.letters) {
        const bool is_shared = has_letter(b.letters, letter);
        (!is_shared ? left : has_letter(needed, letter) ? batch : inner) += letter;
      }
      for (const char letter : b.letters) {
        if (!has_letter(a.letters, letter)) right += letter;
      }
    }
    std::string kept() const { return batch + left + right; }
    std::string batch, left, inner, right;
  };

  /// By the product's terms and its result's elements, each of which costs as much as many terms.
  std::pair<std::size_t, std::size_t> cheapest_pair() const {
    const auto count = [this](const std::string& letters) {
      double product = 1;
      for (const char letter : letters) product *= static_cast<double>(sizes_.at(letter));
      return product;
    };
    std::pair<std::size_t, std::size_t> best{0, 1};
    double least = HUGE_VAL;
    for (std::size_t j = 1; j < terms_.size(); ++j) {
      for (std::size_t i = 0; i < j; ++i) {
        const Roles roles(terms_[i], terms_[j], needed_beyond(i, j));
        const double cost = count(roles.kept()) * (count(roles.inner) + 16);
        if (cost >= least || roles.kept().size() > max_rank) continue;
        least = cost;
        best = {i, j};
      }
    }
    return best;
  }

  Labelled contracted(const Labelled& a, const Labelled& b, const std::string& needed) const {
    const Roles roles(a, b, needed);
    const std::string kept = roles.kept();
    const Shape shape = sizes_of(kept);
    if (roles.inner.empty()) return {a.arranged(kept) * b.arranged(kept), kept};
    const auto matrices = [&](const Labelled& term, const std::string& rows,
                              const std::string& columns) {
      const Shape matrix{sizes_of(rows).size(), sizes_of(columns).size()};
      return reshape(
          term.arranged(roles.batch + rows + columns),
          roles.batch.empty() ? matrix : with_rows(sizes_of(roles.batch).size(), matrix));
    };
    const Expr p = matrices(a, roles.left, roles.inner), q = matrices(b, roles.inner, roles.right);
    // Many dot products are quicker as a sum.
    const bool are_dots = kept == roles.batch;
    const Expr y = are_dots ? cast(sum(widened(p) * widened(transpose(q)), -1), type_of(p).dtype)
                            : matmul(p, q);
    return {reshape(y, shape), kept};
  }

  Location where_;
  std::string equation_, result_;
  std::vector<Labelled> terms_;
  std::array<std::int64_t, 128> sizes_{};  ///< by letter; -1 if no operand has it
  std::int64_t ellipsis_axes_ = 0;
};

}  // namespace

Expr einsum(std::string_view equation, Operands operands) {
  static constexpr Op op{
      .name = "composite",
      .infer = Catalog::infer_key,
      .traits = Op::spans_devices,
      .expand = [](const Expansion& call) { return Contraction(call).record(); }};
  const std::size_t count = operands.values.size();
  if (count == 0 || count > most_einsum_operands)
    fail_at(operands.where, "einsum: takes 1 to {} operands, not {}", most_einsum_operands, count);
  // The equation is the node's attributes.
  std::array<std::int64_t, longest_equation / 8> words{};
  std::size_t length = 0;
  for (const char letter : equation) {
    if (length == longest_equation || letter < ' ' || letter > '~') {
      fail_at(operands.where, "einsum: an equation is up to {} printable ASCII characters",
              longest_equation);
    }
    if (letter != ' ') reinterpret_cast<char*>(words.data())[length++] = letter;
  }
  Tape& tape = Tape::of(handle_of(operands.values[0]), "einsum", operands.where);
  std::array<NodeId, most_einsum_operands> nodes{};
  for (std::size_t i = 0; i < count; ++i)
    nodes[i] = tape.id_of(handle_of(operands.values[i]), "einsum", operands.where);
  const std::span<const std::int64_t> settings(words.data(), (length + 7) / 8);
  return record_composite(op, {"einsum", tape, {nodes.data(), count}, settings, operands.where});
}

}  // namespace ebb
