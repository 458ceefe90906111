#include "gateway/chat/text_model.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "common/base/error.h"
#include "common/model/gguf.h"
#include "gateway/chat/answer_layout.h"
#include "gateway/chat/channels.h"
#include "gateway/chat/turn_markers.h"
#include "gateway/text/folder_spec.h"
#include "gateway/text/gguf_spec.h"

namespace hearth {
namespace {

ChatTokens chat_tokens(const TextSpec& spec) {
  ChatTokens tokens{spec.special_texts, spec.tokenizer.prefix};
  // Some folders leave these to the defaults of their tokenizer's class.
  const auto by_default = [&](const char* name, const std::vector<TokenId>& ids) {
    if (!ids.empty()) tokens.texts.try_emplace(name, spec.tokenizer.vocabulary.tokens[ids[0]].text);
  };
  by_default("bos_token", spec.tokenizer.prefix);
  by_default("eos_token", spec.tokenizer.ends);
  return tokens;
}

// So that text which is not split still shows where the reasoning ends.
void show_tags(const ReasoningTags& tags, TokenizerSpec& spec) {
  for (const AddedToken& token : spec.added) {
    const bool is_tag = tags.start.starts_with(token.text) || tags.end == token.text;
    if (is_tag && std::ranges::count(spec.ends, token.id) == 0) spec.shown.push_back(token.id);
  }
}

TextModel build_text_model(TextSpec spec, const std::filesystem::path& model,
                           const std::optional<ChatTemplateFile>& replacement) {
  const ChatTokens tokens = chat_tokens(spec);
  ChatFormat chat;
  const auto adopt = [&](std::string_view source, std::string_view for_tools = {}) {
    chat = ChatFormat(source, tokens);
    if (!for_tools.empty()) chat.use_for_tools(for_tools);
    promote_turn_markers(chat, source, spec.tokenizer);
  };
  // Under another template too, the model ends its turns as it was trained to.
  if (spec.chat_template) adopt(*spec.chat_template, spec.tool_template);
  if (replacement) {
    adopt(replacement->source);
    // Some are only for conversations with tools.
    if (!chat.fault().empty() && !chat.shows_tools()) {
      bad_input("the chat template {} cannot be rendered: {}", replacement->name, chat.fault());
    }
  }
  std::optional<ReasoningTags> tags = find_reasoning_tags(
      chat, replacement ? replacement->source : spec.chat_template.value_or(""), spec.tokenizer);
  if (tags) show_tags(*tags, spec.tokenizer);
  const bool has_channels = adopt_channels(spec.tokenizer);
  const CallSyntax* syntax = has_channels ? nullptr : find_call_syntax(chat);
  // GLM ends its calls by opening the turn of their results.
  for (const AddedToken& token : spec.tokenizer.added) {
    if (token.text == "<|observation|>") spec.tokenizer.ends.push_back(token.id);
  }
  std::optional<InfillFormat> infill = InfillFormat::find(spec.tokenizer);
  try {
    Tokenizer tokenizer(std::move(spec.tokenizer));
    const bool spaced = tokenizer.adds_leading_space() || puts_space_before_answers(chat);
    return {std::move(tokenizer), std::move(chat), std::move(tags),  spaced,
            has_channels,         syntax,          std::move(infill)};
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", model.string(), error.what());
  }
}

}  // namespace

std::string_view TextModel::spelling(TokenId token) const {
  const std::string_view name = tokenizer.control_name(token);
  return call_syntax != nullptr && !name.empty() && call_syntax->uses(name)
             ? name
             : tokenizer.piece(token);
}

TextModel load_text_model(const std::filesystem::path& model,
                          const std::optional<ChatTemplateFile>& replacement) {
  std::error_code ignored;  // Opening it as a file reports the cause.
  return build_text_model(
      is_directory(model, ignored) ? read_folder_spec(model) : read_gguf_spec(read_gguf(model)),
      model, replacement);
}

TextModel load_text_model(const Gguf& gguf) {
  return build_text_model(read_gguf_spec(gguf), gguf.tensors.file, std::nullopt);
}

TextModel make_bytewise_text_model() {
  TokenizerSpec spec{{.alphabet = Vocabulary::Alphabet::kCharacters, .byte_fallback = true}};
  for (int byte = 0; byte < 256; ++byte) {
    spec.vocabulary.tokens.push_back({fmt::format("<0x{:02X}>", byte), Token::Kind::kNormal});
  }
  return {Tokenizer(std::move(spec))};
}

}  // namespace hearth
