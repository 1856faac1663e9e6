// Reading the frames, cutting texts to a length, and filling them in.
#include "nodes/pretrained/text/frames.h"

#include "nodes/pretrained/text/stages.h"

namespace ebb::pretrained {
namespace {

/// Cuts the longer of two first. If both must be cut, it keeps the odd token.
void cut_to(std::vector<std::vector<int>>& texts, std::size_t most) {
  if (texts.size() == 1) return texts[0].resize(std::min(texts[0].size(), most));
  const bool is_first_longer = texts[0].size() > texts[1].size();
  std::vector<int>&shorter = texts[is_first_longer ? 1 : 0],
  &longer = texts[is_first_longer ? 0 : 1];
  shorter.resize(std::min(shorter.size(), most / 2));
  longer.resize(std::min(longer.size(), most - shorter.size()));
}

}  // namespace

Frames::Frame Frames::read_template(Settings& part, const std::string& key, int texts) {
  Frame frame;
  for (const Json& listed : part.list(key)) {
    Settings item(listed, part.path_of(key));
    const bool is_text = item.has("Sequence");
    Settings slot = item.object(is_text ? "Sequence" : "SpecialToken");
    const int type = slot.count("type_id", 0, 0);
    if (is_text) {
      frame.push_back({static_cast<int>(slot.choice("id", {"A", "B"})), 0, type});
      if (frame.back().text >= texts) slot.refuse("id");
      continue;
    }
    Settings token = part.object("special_tokens").object(slot.text("id"));
    for (const Json& id : token.list("ids"))
      frame.push_back({-1, id_in(id, token.path_of("ids")), type});
  }
  part.ignore("special_tokens");
  return frame;
}

Frames::Frames(Settings& file) {
  bool is_framed = false;
  for_each_stage(
      file, "post_processor", "processors", [&](const std::string& type, Settings& part) {
        part.ignore("trim_offsets add_prefix_space use_regex");  // These concern only offsets.
        if (type == "ByteLevel") return true;
        if (std::exchange(is_framed, true)) return false;
        if (type == "TemplateProcessing") {
          frames_ = {read_template(part, "single", 1), read_template(part, "pair", 2)};
          return true;
        }
        if (type != "BertProcessing" && type != "RobertaProcessing") return false;
        const Slot start{-1, id_in(part.list("cls").at(1), "cls")},
            end{-1, id_in(part.list("sep").at(1), "sep")};
        frames_ = {Frame{start, {0}, end}, type == "BertProcessing"
                                               ? Frame{start, {0}, end, {1, 0, 1}, {-1, end.id, 1}}
                                               : Frame{start, {0}, end, end, {1}, end}};
        return true;
      });
}

TokenPair Frames::around(std::vector<std::vector<int>> texts, const EncodeOptions& options) const {
  const Frame& frame = frames_[texts.size() - 1];
  if (const std::int64_t most = options.max_length; most != 0) {
    const std::int64_t added = options.add_special ? std::ranges::count(frame, -1, &Slot::text) : 0;
    if (most < added)
      fail("encode: a max_length of {} leaves no room for {} special tokens", most, added);
    cut_to(texts, most - added);
  }
  TokenPair result;
  for (const Slot& slot : frame) {
    if (slot.text >= 0) {
      result.ids.insert(result.ids.end(), texts[slot.text].begin(), texts[slot.text].end());
    } else if (options.add_special) {
      result.ids.push_back(slot.id);
    }
    result.types.resize(result.ids.size(), slot.type);
  }
  return result;
}

}  // namespace ebb::pretrained
