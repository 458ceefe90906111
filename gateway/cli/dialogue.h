#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gateway/api/prompt.h"

namespace hearth {

// Turns what the user says into prompts, and remembers the conversation. Borrows the text model.
// Not thread-safe.
class Dialogue {
 public:
  // If `raw`, each prompt is the user's words alone.
  Dialogue(const TextModel& text, bool raw, std::optional<std::string> system)
      : text_(text), raw_(raw), system_(std::move(system)) {}

  bool is_chat() const { return !raw_; }
  const std::optional<std::string>& system() const { return system_; }
  void set_system(std::optional<std::string> system) { system_ = std::move(system); }
  size_t turns() const { return turns_.size() / 2; }
  void clear() { turns_.clear(); }

  // The conversation so far, and then these words. If that would leave too little of the context
  // for an answer, it forgets the oldest turns, and says so. Words that are too long by themselves
  // are bad input, and change nothing.
  std::vector<TokenId> prompt_for(const std::string& words, const EngineLimits& limits,
                                  std::optional<size_t> max_tokens);

  void add_turn(std::string words, std::string answer);

 private:
  Prompt without_first(size_t turns, const std::string& words) const;

  const TextModel& text_;
  bool raw_;
  std::optional<std::string> system_;
  std::vector<ChatMessage> turns_;  // The user's and the assistant's, by turns.
};

}  // namespace hearth
