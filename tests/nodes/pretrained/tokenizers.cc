// Tokenizers of each kind against Hugging Face's, whose results make_tokenizers.py has stored.
#include "tests/nodes/pretrained/tiny_tokenizers.h"

namespace ebb::test {

TEST_CASE("tokenizer: ids, pairs and texts are Hugging Face's") {
  const std::vector<std::string> texts = awkward_texts();
  for (const auto& item : tokenizer_results()["kinds"].items()) {
    INFO(item.key());
    const Json& kind = item.value();
    const Tokenizer tokenizer = tokenizer_of(kind["file"]);
    for (std::size_t i = 0; i < texts.size(); ++i)
      CHECK_MESSAGE(Json(tokenizer.encode(texts[i])) == kind["ids"][i], i);
    CHECK(Json(tokenizer.encode(texts[7], {.add_special = false, .parse_special = false})) ==
          kind["plain"]);
    for (int i = 0; const auto& [first, second] : {std::pair{2, 3}, {3, 2}, {2, 0}}) {
      const TokenPair pair = tokenizer.encode_pair(texts[first], texts[second], {.max_length = 15});
      CHECK(Json{pair.ids, pair.types} == kind["pairs"][i++]);
    }
    TextStream stream(tokenizer, {.skip_special = false});
    for (const Json& each : kind["decoded"]) {
      const auto ids = each[0].get<std::vector<int>>();
      CHECK(tokenizer.decode(ids) == each[1].get<std::string>());
      std::string streamed;
      // Json refuses to print a piece that is not whole characters.
      for (const int id : ids)
        streamed += Json::parse(Json(stream.add(id)).dump()).get<std::string>();
      CHECK(streamed + stream.finish() == each[2].get<std::string>());
    }
    CHECK(tokenizer.token(tokenizer.id("<mask>").value_or(-1)) == "<mask>");
    CHECK(tokenizer.decode(std::vector{tokenizer.size()}).empty());
  }
}

TEST_CASE("tokenizer: a stream gives each character as soon as it is whole") {
  const Tokenizer tokenizer =
      tokenizer_of(tokenizer_results()["kinds"]["bytes by a pattern"]["file"]);
  TextStream stream(tokenizer);
  std::vector<std::string> pieces;
  for (const int id : tokenizer.encode("x€")) pieces.push_back(stream.add(id));
  CHECK(pieces == std::vector<std::string>{"", "x", "", "", "€"});
  CHECK_ERROR(stream.add(-1), "-1 is no token's id");
}

// In time that grew with the square of their length, these would outlast the tests' limit.
TEST_CASE("tokenizer: long runs with no space, or nothing else, come back whole") {
  for (const char* kind : {"bytes by a pattern", "byte fallback"}) {
    const Tokenizer tokenizer = tokenizer_of(tokenizer_results()["kinds"][kind]["file"]);
    for (const std::string_view unit : {"the", " ", "<mas", "\u0301\u0323"}) {
      std::string text;
      while (text.size() < 1 << 19) text += unit;
      const std::string back = tokenizer.decode(tokenizer.encode(text));
      CHECK(std::ranges::count(back, unit[0]) == std::ranges::count(text, unit[0]));
      CHECK(back.size() == text.size());
    }
  }
}

TEST_CASE("tokenizer: a part that is not supported is an error that names it") {
  const auto load_with = [](const std::string& changes) {
    Json file = tokenizer_results()["kinds"]["byte fallback"]["file"];
    file.merge_patch(Json::parse(changes));
    return tokenizer_of(file);
  };
  CHECK_ERROR(load_with(R"({"model": {"type": "Unigram"}})"), "tokenizer.json",
              "model.type = \"Unigram\"");
  CHECK_ERROR(load_with(R"({"model": {"dropout": 0.1}})"), "model.dropout");
  CHECK_ERROR(load_with(R"({"model": {"novelty": 1}})"), "model.novelty");
  CHECK_ERROR(load_with(R"({"model": {"vocab": {"a": -1}}})"), "no id");
  CHECK_ERROR(load_with(R"({"model": {"merges": [["t", "?"]]}})"), "not all in the vocabulary");
  CHECK_ERROR(load_with(R"({"model": {"merges": [7]}})"), "damaged");
  CHECK_ERROR(load_with(R"({"normalizer": {"type": "Precompiled"}})"),
              "normalizer.type = \"Precompiled\"");
  CHECK_ERROR(load_with(R"({"pre_tokenizer": {"type": "UnicodeScripts"}})"), "UnicodeScripts");
  CHECK_ERROR(
      load_with(R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "[a-z&&[^b]]"}}})"),
      "the pattern");
  CHECK_ERROR(load_with(R"({"decoder": {"type": "CTC"}})"), "decoder.type");
  CHECK_ERROR(load_with("{}").encode_pair("a", "b", {.max_length = 1}), "no room for 2");
  CHECK_ERROR(Tokenizer(tiny_folder("bert")), "tokenizer.json");
}

}  // namespace ebb::test
