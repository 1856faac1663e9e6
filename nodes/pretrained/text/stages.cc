// What several kinds of stage read alike.
#include "nodes/pretrained/text/stages.h"

namespace ebb::pretrained {
namespace {

void add_stage(Settings part, const std::string& members, int& count,
               const std::function<bool(const std::string&, Settings&)>& add) {
  // Each may multiply the length of a text, and splitters call each other.
  if (++count > 64) fail("{} has more than 64 stages", part.path_of(members));
  const std::string type = part.text("type");
  if (type == "Sequence") {
    for (const Json& member : part.list(members))
      add_stage(Settings(member, part.path_of(members)), members, count, add);
  } else if (!add(type, part)) {
    part.refuse("type");
  }
  part.finish();
}

}  // namespace

void for_each_stage(Settings& file, const std::string& key, const std::string& members,
                    const std::function<bool(const std::string&, Settings&)>& add) {
  int count = 0;
  if (file.has(key)) add_stage(file.object(key), members, count, add);
}

int character_of_byte(unsigned char byte) {
  // Those that are not printable in Latin-1 are numbered from 256 on.
  if (byte <= ' ') return 256 + byte;
  if (byte >= 0x7F && byte <= 0xA0) return 256 + 33 + (byte - 0x7F);
  return byte == 0xAD ? 256 + 67 : byte;
}

Metaspace::Metaspace(Settings& part)
    : mark(part.text("replacement")),
      prepend(static_cast<Prepend>(
          part.choice("prepend_scheme", {"always", "first", "never"}, "always"))),
      splits(part.flag("split", true)) {
  if (mark.empty()) part.refuse("replacement");
  if (!part.flag("add_prefix_space", true)) prepend = Prepend::never;
  part.ignore("str_rep");
}

TokenIds::TokenIds(Settings& model) {
  const Json& listed = model.object("vocab").json();
  ids.reserve(listed.size());
  for (const auto& [token, id] : listed.items()) ids.emplace(token, id_in(id, "model.vocab"));
}

}  // namespace ebb::pretrained
