#include "gateway/chat/turn_markers.h"

#include <algorithm>
#include <array>
#include <string>
#include <unordered_set>

#include "gateway/text/added_tokens.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

constexpr std::string_view kTrialAnswer = "7139054682";  // No filter or token changes digits.

// These count even in a template that does not render, or in a branch that no trial takes.
constexpr auto kUsualTurnEnds =
    std::to_array<std::string_view>({"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>"});
constexpr auto kUsualTurnStarts =
    std::to_array<std::string_view>({"<|im_start|>", "<start_of_turn>", "[INST]", "[/INST]",
                                     "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"});

// Tokens such as <think> and <tool_call> are for the reader, and must stay in the output.
bool looks_like_marker(std::string_view text) {
  return (text.starts_with("<|") && text.ends_with("|>")) ||
         (text.starts_with("<｜") && text.ends_with("｜>"));
}

bool is_control_in(const TokenizerSpec& spec, TokenId id) {
  return spec.vocabulary.tokens[id].kind == Token::Kind::kControl;
}

void promote(AddedToken& token, bool ends_turn, TokenizerSpec& spec) {
  if (!is_control_in(spec, token.id)) token.normalized = false;
  spec.vocabulary.tokens[token.id].kind = Token::Kind::kControl;
  if (ends_turn) spec.ends.push_back(token.id);
}

// What follows the answer in `text`, but for white space.
std::string_view after_trial_answer(std::string_view text) {
  const size_t at = text.rfind(kTrialAnswer);
  return at == std::string_view::npos ? "" : trim_left(text.substr(at + kTrialAnswer.size()));
}

// By id.
std::vector<bool> find_in(std::string_view text, const AddedTokens& sought,
                          const TokenizerSpec& spec) {
  std::vector<bool> is_found(spec.vocabulary.tokens.size());
  sought.split(
      text, [](TokenId, std::string_view) { return true; }, [](std::string_view) {},
      [&is_found](TokenId id) { is_found[id] = true; });
  return is_found;
}

// Training on web pages makes tokens of tags such as </s>. They are short, or a merge yields them.
AddedTokens untrained_tags(const TokenizerSpec& spec) {
  constexpr size_t kShortestMarker = 5;
  std::unordered_set<std::string> merged;
  for (const auto& [left, right] : spec.vocabulary.merges) {
    if (left.starts_with('<') || left.starts_with('[')) merged.insert(left + right);
  }
  AddedTokens tags;
  for (const AddedToken& token : spec.possibly_added) {
    if (looks_like_marker(token.text) ||
        (token.text.size() >= kShortestMarker && !merged.contains(token.text))) {
      tags.insert(token);
    }
  }
  return tags;
}

// Gives the other tokens that a template names the type that its converter should have.
void add_mistyped_tokens(std::string_view source, std::string_view written, TokenizerSpec& spec) {
  const AddedTokens tags = untrained_tags(spec);
  const std::vector<bool> is_named = find_in(source, tags, spec);
  const std::vector<bool> is_written = find_in(written, tags, spec);
  for (const AddedToken& token : spec.possibly_added) {
    Token& listed = spec.vocabulary.tokens[token.id];
    if (listed.is_added() || !(is_named[token.id] || is_written[token.id])) continue;
    const bool is_paired = token.text.starts_with("</") ||
                           source.find("</" + token.text.substr(1)) != std::string_view::npos;
    const bool is_marker = looks_like_marker(token.text) || (is_written[token.id] && !is_paired);
    listed.kind = is_marker ? Token::Kind::kControl : Token::Kind::kLiteral;
    spec.added.push_back(token);
  }
}

void promote_usual_markers(std::string_view source, TokenizerSpec& spec) {
  for (AddedToken& token : spec.added) {
    const bool ends = std::ranges::count(kUsualTurnEnds, token.text) > 0;
    if ((ends || std::ranges::count(kUsualTurnStarts, token.text) > 0) &&
        source.find(token.text) != std::string_view::npos) {
      promote(token, ends, spec);
    }
  }
}

// A tool's result could forge these. They stay in the output, where a client may have seen them.
void promote_tool_markers(const ChatFormat& chat, TokenizerSpec& spec) {
  Conversation trial = trial_with_tool();
  trial.messages.push_back(
      {.role = "assistant", .calls = {{"trial1234", "trial_tool", R"({"trial_key": "d"})"}}});
  trial.messages.push_back({.role = "tool", .content = "e", .call_id = "trial1234"});
  AddedTokens markers;
  for (const AddedToken& token : spec.added) {
    const std::string_view text = token.text;
    const bool is_marker = looks_like_marker(text) || text.starts_with("<|") ||
                           text.ends_with("|>") || text.starts_with("[TOOL_") ||
                           text.starts_with("[/TOOL_");
    if (is_marker && !is_control_in(spec, token.id)) markers.insert(token);
  }
  const std::vector<bool> is_written = find_in(chat.try_text(trial), markers, spec);
  for (AddedToken& token : spec.added) {
    if (!is_written[token.id]) continue;
    promote(token, false, spec);
    spec.shown.push_back(token.id);
  }
}

}  // namespace

void promote_turn_markers(const ChatFormat& chat, std::string_view source, TokenizerSpec& spec) {
  constexpr const char* kNoPrompt = R"({"add_generation_prompt": false})";
  const std::vector<ChatMessage> turns = {
      {"system", "a"}, {"user", "b"}, {"assistant", std::string(kTrialAnswer)}, {"user", "c"}};
  const std::string answered = chat.try_text({{turns[1], turns[2]}, kNoPrompt});
  const std::string continued = chat.try_text({{turns[1], turns[2], turns[3]}, kNoPrompt});
  const std::string written = answered + continued + chat.try_text({turns, kNoPrompt});
  // Where nothing closes the last answer, the model ends it by opening the user's turn.
  const std::string_view closing =
      after_trial_answer(after_trial_answer(answered).empty() ? continued : answered);

  add_mistyped_tokens(source, written, spec);
  promote_usual_markers(source, spec);
  AddedTokens markers;
  for (const AddedToken& token : spec.added) {
    if (is_control_in(spec, token.id) || looks_like_marker(token.text)) markers.insert(token);
  }
  const std::vector<bool> is_written = find_in(written, markers, spec);
  for (AddedToken& token : spec.added) {
    const bool closes = closing.starts_with(token.text);
    if (is_written[token.id] || (closes && token.text == "</s>")) promote(token, closes, spec);
  }
  promote_tool_markers(chat, spec);
}

}  // namespace hearth
