#include "gateway/chat/answer_layout.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/base/ascii.h"
#include "gateway/text/pattern.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

using TagSet = std::set<std::string>;

// No filter of a template changes digits.
constexpr std::string_view kSampleReasoning = "5820467193";
constexpr std::string_view kSampleAnswer = "9304718265";

// Views of `text`, which is valid UTF-8.
std::vector<std::string_view> tags_in(std::string_view text) {
  std::vector<std::string_view> tags;
  Pattern(R"(<[^<>\s'"]{1,40}>|\[/?[A-Z_]{1,40}\]|◁/?[a-z]{1,40}▷)")
      .for_each_match(
          text, [&](size_t begin, size_t end) { tags.push_back(text.substr(begin, end - begin)); });
  return tags;
}

bool speaks_of_reasoning(std::string_view tag) {
  const std::string name = lower_case(tag);
  return std::ranges::any_of(
      std::array{"think", "thought", "reason", "inner"},
      [&](const char* word) { return name.find(word) != std::string::npos; });
}

// Whether `end` is `start` but for a slash, or for a word such as "begin".
bool closes(const std::string& end, const std::string& start) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kOpposites = {
      {{"start", "end"}, {"begin", "end"}, {"prefix", "suffix"}}};
  return end != start && (replace_all(end, "/", "") == start ||
                          std::ranges::any_of(kOpposites, [&](const auto& words) {
                            const std::string name = lower_case(start);
                            return replace_all(name, words.first, words.second) == lower_case(end);
                          }));
}

// A pair of `known` of which at least one is `named`.
std::optional<ReasoningTags> find_pair(const TagSet& named, TagSet known) {
  constexpr size_t kMaxTags = 256;  // The search is quadratic, and real models have a few.
  std::erase_if(known, [](const std::string& tag) { return !speaks_of_reasoning(tag); });
  if (known.size() > kMaxTags) return std::nullopt;
  for (const std::string& start : known) {
    for (const std::string& end : known) {
      if (closes(end, start) && (named.contains(start) || named.contains(end)))
        return {{start, end}};
    }
  }
  return std::nullopt;
}

std::optional<ReasoningTags> find_named_tags(std::string_view source, const TokenizerSpec& spec) {
  const auto names = [&](std::string_view tag) {
    return source.find(tag) != std::string_view::npos;
  };
  if (names("<think>") || names("</think>")) return {{"<think>", "</think>"}};
  if (names("<|channel>thought")) return {{"<|channel>thought", "<channel|>"}};
  if (find_invalid_utf8(source)) return std::nullopt;
  TagSet named;
  // Many templates only cut an earlier answer at the closing tag.
  for (const std::string_view tag : tags_in(source)) {
    named.insert({std::string(tag), replace_all(tag, "/", "")});
  }
  TagSet known = named;
  for (const AddedToken& token : spec.added) known.insert(token.text);
  return find_pair(named, std::move(known));
}

std::string render_answer(const ChatFormat& chat, std::string_view reasoning) {
  const std::vector<ChatMessage> turns = {
      {"user", "a"}, {"assistant", std::string(kSampleAnswer), std::string(reasoning)}};
  return chat.try_text({turns, R"({"add_generation_prompt": false})"});
}

std::optional<ReasoningTags> find_rendered_tags(const ChatFormat& chat) {
  const std::string rendered = render_answer(chat, kSampleReasoning);
  const std::string_view text = rendered;
  const size_t reasoning = text.find(kSampleReasoning);
  const size_t answer = text.find(kSampleAnswer, reasoning);
  if (answer == std::string_view::npos) return std::nullopt;
  const std::string_view before = trim_right(text.substr(0, reasoning));
  const std::vector<std::string_view> opening = tags_in(before);
  const std::vector<std::string_view> closing = tags_in(text.substr(reasoning, answer - reasoning));
  if (opening.empty() || closing.empty() || !before.ends_with(opening.back())) return std::nullopt;
  return {{std::string(opening.back()), std::string(closing.front())}};
}

}  // namespace

std::optional<ReasoningTags> find_reasoning_tags(const ChatFormat& chat, std::string_view source,
                                                 const TokenizerSpec& spec) {
  if (std::optional<ReasoningTags> tags = find_named_tags(source, spec)) return tags;
  if (std::optional<ReasoningTags> tags = find_rendered_tags(chat)) return tags;
  TagSet controls;
  for (const AddedToken& token : spec.added) {
    if (spec.vocabulary.tokens[token.id].kind == Token::Kind::kControl) controls.insert(token.text);
  }
  return find_pair(controls, controls);
}

bool puts_space_before_answers(const ChatFormat& chat) {
  const std::string prompt = chat.try_text({{{"user", "a"}}});
  return render_answer(chat, {}).starts_with(prompt + " " + std::string(kSampleAnswer));
}

}  // namespace hearth
