#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gateway/chat/conversation.h"
#include "gateway/text/tokenizer.h"

namespace hearth {

namespace jinja {
class Template;
class Text;
}  // namespace jinja

// What a template needs to know of its model.
struct ChatTokens {
  std::map<std::string, std::string> texts;  // By variable, such as "bos_token".
  std::vector<TokenId> opening;              // The BOS that begins every text, if there is one.
};

// Lays out a conversation with a Jinja chat template. Its const methods are thread-safe.
class ChatFormat {
 public:
  // For a model without a template.
  ChatFormat() = default;

  // Accepts any source, and tries it on a short conversation.
  ChatFormat(std::string_view source, ChatTokens tokens);

  // Conversations with tools get that template in place of this one.
  void use_for_tools(std::string_view source);

  // Whether there is a template, usable or not.
  bool has_template() const { return template_ != nullptr || !fault_.empty(); }

  // Why that trial failed, or empty.
  const std::string& fault() const { return fault_; }

  // Logs the fault, if there is one, with what to do about it.
  void warn_of_fault() const;

  // Whether it tells the model of a conversation's tools.
  bool shows_tools() const { return shows_tools_; }

  // Templates differ in their words for it. This is `effort`, or the nearest that this one takes.
  std::string nearest_effort(const std::string& effort) const;

  // Ends with the assistant's generation prompt, or within the message that it continues. A control
  // token in a message, a tool or an argument stays text. Whatever keeps the template from
  // rendering is bad input.
  std::vector<TokenId> encode(const Tokenizer& tokenizer, const Conversation& conversation,
                              size_t max_tokens = SIZE_MAX) const;

  // The text that `encode` would encode, or empty if the template fails.
  std::string try_text(const Conversation& conversation) const;

 private:
  void check_messages(std::span<const ChatMessage> messages) const;
  jinja::Text render(const Conversation& conversation) const;
  jinja::Text render_whole(const Conversation& conversation) const;

  std::shared_ptr<const jinja::Template> template_;
  std::shared_ptr<const ChatFormat> for_tools_;
  ChatTokens tokens_;
  std::vector<std::string_view> roles_ = {"system", "user", "assistant", "tool"};
  std::string fault_;
  bool shows_tools_ = false;
  bool fills_tools_ = false;  // It fails on a tool with no description or no parameters.
};

// For trials of a template: a question, and a tool "trial_tool" whose argument "trial_key" is text.
Conversation trial_with_tool();

}  // namespace hearth
