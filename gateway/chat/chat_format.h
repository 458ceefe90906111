#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gateway/text/tokenizer.h"

namespace hearth {

namespace jinja {
class Template;
class Text;
}  // namespace jinja

struct ChatMessage {
  std::string role;
  std::string content;
  std::string reasoning;  // What an assistant thought first.
};

// What a template needs to know of its model.
struct ChatTokens {
  std::map<std::string, std::string> texts;  // By variable, such as "bos_token".
  std::vector<TokenId> opening;              // The BOS that begins every text, if there is one.
};

// Lays out a conversation with a Jinja chat template. Immutable and thread-safe.
class ChatFormat {
 public:
  // For a model without a template.
  ChatFormat() = default;

  // Accepts any source, and tries it on a short conversation.
  ChatFormat(std::string_view source, ChatTokens tokens);

  // Whether there is a template, usable or not.
  bool has_template() const { return template_ != nullptr || !fault_.empty(); }

  // Why that trial failed, or empty.
  const std::string& fault() const { return fault_; }

  // Logs the fault, if there is one, with what to do about it.
  void warn_of_fault() const;

  // Ends with the assistant's generation prompt. `arguments` is empty, or a JSON object with more
  // variables, such as `enable_thinking` and `tools`. A control token in a message or an argument
  // stays text. Whatever keeps the template from rendering is bad input.
  std::vector<TokenId> encode(const Tokenizer& tokenizer, std::span<const ChatMessage> messages,
                              std::string_view arguments = {}, size_t max_tokens = SIZE_MAX) const;

  // The text that `encode` would encode, or empty if the template fails.
  std::string try_text(std::span<const ChatMessage> messages, std::string_view arguments) const;

 private:
  void check_messages(std::span<const ChatMessage> messages) const;
  jinja::Text render(std::span<const ChatMessage> messages, std::string_view arguments) const;

  std::shared_ptr<const jinja::Template> template_;
  ChatTokens tokens_;
  std::vector<std::string_view> roles_ = {"system", "user", "assistant", "tool"};
  std::string fault_;
};

}  // namespace hearth
