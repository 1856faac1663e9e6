// What PyTorch's dynamo exporter notes about the module that a file comes from.
#include "nodes/onnx/pytorch_notes.h"

#include <algorithm>

#include "devices/base/text.h"

namespace ebb::detail::onnx {
namespace {

using Words = std::vector<std::string_view>;

Origin origin_of_kind(std::string_view kind) {
  if (kind == "PARAMETER") return Origin::parameter;
  return is_one_of(kind, "BUFFER CONSTANT_TENSOR") ? Origin::constant : Origin::unknown;
}

/// The module's parameters, buffers and other tensors.
struct Members {
  explicit Members(std::string_view signature) {
    for (const std::string_view line : split_at(signature, '\n')) {
      Words words = split_at(line, ": '");
      std::erase(words, "");
      if (words.size() < 4 || words[2] != "target=") continue;
      origins[words[3]] = origin_of_kind(words[1]);
      names[words[0]] = words[3];
    }
  }

  /// The member that input `i` of a node stands for, or nothing. One call may become several nodes.
  std::string_view at_input(std::string_view call, const Node& node, std::size_t i) const {
    Words given;
    for (const std::string_view word : split_at(call, " %,()[]{}")) {
      if (names.contains(word)) given.push_back(names.at(word));
    }
    if (given.empty()) return {};
    const bool adds = node.op == "Add";
    const char* ending = adds || i == 2 ? "bias" : "weight";
    for (const std::string_view name : given) {
      if (i < 3 && name.ends_with(ending) && !is_one_of(node.op, "GRU LSTM RNN")) return name;
    }
    return adds ? given.back() : given[std::clamp<std::size_t>(i, 1, given.size()) - 1];
  }

  std::map<std::string_view, Origin> origins;          ///< by name
  std::map<std::string_view, std::string_view> names;  ///< by what calls name them
};

/// Returns whether the slot holds a member of the module, or something computed from one.
bool set_origin(Slot& slot, const PytorchNotes::OfValue& note, const Members& members) {
  const auto listed = members.origins.find(slot.name);
  slot.origin = listed == members.origins.end() ? origin_of_kind(note.kind) : listed->second;
  if (slot.origin != Origin::unknown) {
    slot.member = slot.name;
    return true;
  }
  Words sources = split_at(note.folded_from, "[]', ");
  std::erase(sources, "");
  if (sources.empty() || members.origins.empty()) return false;
  slot.is_computed = sources.size() > 1;
  std::erase_if(sources, [&](std::string_view name) { return !members.origins.contains(name); });
  const auto is_parameter = [&](std::string_view name) {
    return members.origins.at(name) == Origin::parameter;
  };
  slot.origin = std::ranges::any_of(sources, is_parameter) ? Origin::parameter : Origin::constant;
  if (sources.size() == 1) slot.member = sources[0];
  return !sources.empty();
}

/// One use of an initializer, and the member that it stands for there.
struct Reading {
  Node* node;
  std::size_t input;
  std::string_view member;
};

/// Gives each member that was merged into the slot a slot of its own.
void part_merged(Source& source, int number, const std::vector<Reading>& readings,
                 const Members& members, CopyBudget& copies) {
  const Slot merged = source.slots[number];
  const bool is_uniform = merged.initializer->is_uniform();
  const auto own = std::ranges::find(readings, merged.member, &Reading::member);
  const Reading& first = own == readings.end() ? readings[0] : *own;
  std::map<std::string_view, int> slots{{first.member, number}};
  for (const Reading& reading : readings) {
    // Only ones, zeros and the like are equal to something else by chance.
    if (&reading == &first || (reading.member.empty() && !is_uniform)) continue;
    if (reading.member.empty() || !slots.contains(reading.member)) {
      copies.count(*merged.initializer);
      Slot copy = merged;
      copy.is_initializer = false;
      copy.parted_from = number;
      copy.member = reading.member;
      if (!reading.member.empty()) {
        copy.origin = members.origins.at(reading.member);
        if (merged.name == merged.member) copy.name = reading.member;
      } else if (!first.member.empty() || reading.node->op != first.node->op) {
        copy.origin = Origin::unknown;
      }
      slots[reading.member] = static_cast<int>(source.slots.size());
      source.slots.push_back(std::move(copy));
    }
    reading.node->inputs[reading.input] = slots.at(reading.member);
  }
}

}  // namespace

void apply_notes(const PytorchNotes& notes, Source& source) {
  const Members members(notes.signature);
  std::map<int, std::vector<Reading>> readings;
  for (int number = 0; number < std::ssize(source.slots); ++number) {
    Slot& slot = source.slots[number];
    if (!slot.initializer || !is_floating(slot.initializer->dtype())) continue;
    const auto note = notes.values.find(slot.name);
    if (set_origin(slot, note == notes.values.end() ? PytorchNotes::OfValue() : note->second,
                   members)) {
      readings[number];
    }
  }
  if (members.names.empty()) return;
  for (std::size_t k = 0; Node & node : source.bodies.back().nodes) {
    const std::string& call = notes.calls[k++];
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!readings.contains(node.inputs[i]) || is_copy(node)) continue;
      // A GroupNorm's weights are not those of the InstanceNormalization that it starts with.
      const bool is_named = i < 8 && (node.op != "InstanceNormalization" ||
                                      call.find("aten.group_norm") == std::string::npos);
      readings[node.inputs[i]].push_back(
          {&node, i, is_named ? members.at_input(call, node, i) : ""});
    }
  }
  CopyBudget copies(source);
  for (const auto& [number, list] : readings) {
    if (list.size() > 1) part_merged(source, number, list, members, copies);
  }
  // This exporter's Identity is a call that changes nothing, such as contiguous().
  for (const Node& node : source.bodies.back().nodes) {
    if (!is_copy(node)) continue;
    source.slots[node.outputs[0]].origin = source.slots[node.inputs[0]].origin;
    source.slots[node.outputs[0]].member = source.slots[node.inputs[0]].member;
  }
}

}  // namespace ebb::detail::onnx
