// Finds the places between samples, as those that the fewest bytes cross.
#include "framework/batching/shifts.h"

#include <algorithm>

namespace ebb::detail {

List<std::size_t> find_shift_ends(const Catalog& catalog, const Entries& entries,
                                  const Classes& classes, std::uint32_t count) {
  const List<Classes::Member>& members = classes.members;
  if (count == 1) return {members.size()};
  // After each member: the bytes that ops have made, and those of them that are still to be read.
  List<std::size_t> made, alive;
  List<std::uint32_t> uses = classes.uses;
  std::size_t total = 0, freed = 0;
  for (const Classes::Member member : members) {
    const ClassId own = classes.patterns[member.pattern].op_class;
    for (EntryId id = member.head; id < member.head + classes.all[own].outputs; ++id)
      total += uses[id] > 0 ? catalog.bytes(entries[id].type) : 0;
    for (const EntryId operand : entries.operands(member.head)) {
      if (--uses[operand] == 0 && !entries[operand].has(Entry::leaf))
        freed += catalog.bytes(entries[operand].type);
    }
    made.push_back(total);
    alive.push_back(total - freed);
  }
  List<std::size_t> ends;
  for (std::size_t shift = 1, at = 0; shift < count; ++shift) {
    const std::size_t share = total / count, aim = shift * share;
    // Of places that are about as good, the one nearest the aim.
    const auto cost = [&](std::size_t place) {
      return alive[place] + (std::max(made[place], aim) - std::min(made[place], aim)) / 64;
    };
    std::size_t best = members.size();
    for (; at + 1 < members.size() && made[at] < aim + share / 2; ++at) {
      if (made[at] + share / 2 >= aim && (best == members.size() || cost(at) < cost(best)))
        best = at;
    }
    if (best < members.size()) ends.push_back(best + 1);
  }
  ends.push_back(members.size());
  return ends;
}

}  // namespace ebb::detail
