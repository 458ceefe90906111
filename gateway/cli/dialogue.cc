#include "gateway/cli/dialogue.h"

#include <algorithm>
#include <ranges>

#include "common/base/log.h"

namespace hearth {

Prompt Dialogue::without_first(size_t turns, const std::string& words) const {
  if (words.empty()) bad_input("the prompt is empty");
  if (raw_) return words;
  Conversation conversation;
  if (system_) conversation.messages.push_back({"system", *system_});
  conversation.messages.insert(conversation.messages.end(),
                               turns_.begin() + static_cast<ptrdiff_t>(2 * turns), turns_.end());
  conversation.messages.push_back({"user", words});
  return conversation;
}

std::vector<TokenId> Dialogue::prompt_for(const std::string& words, const EngineLimits& limits,
                                          std::optional<size_t> max_tokens) {
  std::vector<TokenId> alone = encode_prompt(without_first(turns(), words), text_, limits);
  if (turns() == 0) return alone;
  const size_t room = limits.context - std::clamp<size_t>(max_tokens.value_or(SIZE_MAX), 1,
                                                          (limits.context + 3) / 4);
  std::vector<TokenId> whole = encode_whole(without_first(0, words), text_);
  if (whole.size() <= room) return whole;
  // What is left must be read again, so it drops enough for several turns to come.
  const auto counts = std::views::iota(size_t{1}, turns());
  const size_t dropped =
      1 + (std::ranges::partition_point(
               counts,
               [&](size_t count) {
                 return encode_whole(without_first(count, words), text_).size() > room * 2 / 3;
               }) -
           counts.begin());
  log::info("the context of {} tokens is full, so the oldest {} of {} turns are forgotten{}",
            limits.context, dropped, turns(), system_ ? "; the system message stays" : "");
  turns_.erase(turns_.begin(), turns_.begin() + static_cast<ptrdiff_t>(2 * dropped));
  return encode_prompt(without_first(0, words), text_, limits);
}

void Dialogue::add_turn(std::string words, std::string answer) {
  if (!raw_)
    turns_.insert(turns_.end(), {{"user", std::move(words)}, {"assistant", std::move(answer)}});
}

}  // namespace hearth
