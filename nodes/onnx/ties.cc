// Finding the weights that an exporter has stored twice, such as an embedding tied to an output.
#include <algorithm>
#include <map>

#include "nodes/onnx/weights.h"

namespace ebb::detail::onnx {
namespace {

/// An array, or the transpose of a matrix.
struct Oriented {
  const Array& array;
  bool transposed;

  double operator[](std::size_t i) const {
    if (!transposed) return array.real(i);
    const std::size_t rows = array.shape()[0], columns = array.shape()[1];
    return array.real(i % rows * columns + i / rows);
  }
  /// The shape and a sample of the elements, to look equal arrays up by.
  std::string fingerprint() const {
    std::vector<double> key(array.shape().begin(), array.shape().end());
    if (transposed) std::swap(key[0], key[1]);
    for (std::size_t i = 0; i < array.size(); i += array.size() / 251 + 1)
      key.push_back((*this)[i]);
    return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(double)};
  }
  bool equals(const Array& other) const {
    if (other.size() != array.size() || other.dtype() != array.dtype()) return false;
    for (std::size_t i = 0; i < array.size(); ++i) {
      if ((*this)[i] != other.real(i)) return false;
    }
    return true;
  }
};

/// Points each candidate to the first that has its elements, preferring those with real names.
void match_equal(const Source& source, std::vector<Candidate>& candidates) {
  std::map<std::string, const Candidate*> firsts;
  for (const bool made_up : {false, true}) {
    for (Candidate& each : candidates) {
      if (!each.trained || has_made_up_name(source, each.slot) != made_up) continue;
      // Arrays of ones or zeros are equal just because they are untrained, so they are tied only if
      // the file says that they are the same member of the module.
      const Slot& slot = source.slots[each.slot];
      const bool is_uniform = each.array->is_uniform();
      if (is_uniform && (slot.member.empty() || (made_up && slot.initializer))) continue;
      const std::string member = is_uniform ? slot.member : "";
      for (const bool transposed : {false, true}) {
        if (each.tied_to || (transposed && each.array->shape().rank() != 2)) break;
        const Oriented view{*each.array, transposed};
        const auto first = firsts.find(view.fingerprint() + member);
        if (first == firsts.end() || !view.equals(*first->second->array)) continue;
        each.tied_to = first->second;
        each.transposed = transposed;
      }
      if (!each.tied_to) firsts.emplace(Oriented{*each.array, false}.fingerprint() + member, &each);
    }
  }
}

}  // namespace

void find_ties(const Source& source, std::vector<Candidate>& candidates) {
  match_equal(source, candidates);
  // Layers that were copied from one another and have not been trained since.
  const bool has_clones = std::ranges::any_of(candidates, [&](const Candidate& each) {
    return each.tied_to && !each.transposed && !has_made_up_name(source, each.slot);
  });
  const auto are_one = [&](const Candidate& copy, const Candidate& first) {
    if ((copy.place == Place::table) != (first.place == Place::table)) return true;
    const std::string &one = source.slots[copy.slot].member,
                      &other = source.slots[first.slot].member;
    if (!one.empty() && !other.empty()) return one == other;
    if (!source.dialect.by_pytorch) return copy.transposed || copy.array == first.array;
    return has_made_up_name(source, copy.slot) && (copy.transposed || !has_clones);
  };
  for (Candidate& each : candidates) {
    if (each.tied_to && !are_one(each, *each.tied_to)) each.tied_to = nullptr;
  }
}

}  // namespace ebb::detail::onnx
