// hearth-test-chat MODEL: lays out conversations with tools, and reads answers with calls. Each
// line of stdin is a request for chat completions, with "template" and maybe "answer". Each line of
// stdout has "text", the template's "syntax" and, for an answer, its "calls", its "content" and the
// "allowed_bytes" of it that the grammar takes; or "error". It fails if what it reads depends on
// how the answer is cut.

#include <iostream>

#include "common/base/json.h"
#include "common/base/json_field.h"
#include "gateway/chat/grammar/answer_grammar.h"
#include "gateway/chat/grammar/compiler.h"
#include "gateway/chat/text_stream.h"

namespace hearth {
namespace {

Conversation conversation_in(const JsonField& request) {
  Conversation conversation;
  request["messages"].for_each_item([&](const JsonField& given) {
    const auto text = [&](const char* key) { return given.get<std::string>(key, ""); };
    ChatMessage& message = conversation.messages.emplace_back(ChatMessage{text("role"),
                                                                          text("content"),
                                                                          text("reasoning_content"),
                                                                          {},
                                                                          text("tool_call_id"),
                                                                          text("name")});
    given["tool_calls"].for_each_item([&](const JsonField& call) {
      message.calls.push_back({call["id"].text(), call["function"]["name"].text(),
                               std::string(call["function"]["arguments"].source())});
    });
  });
  request["tools"].for_each_item([&](const JsonField& tool) {
    const JsonField function = tool["function"];
    conversation.tools.push_back(Tool::of(function["name"].text(), function["description"].text(),
                                          std::string(function["parameters"].source()), false));
  });
  return conversation;
}

// Control tokens come whole, and other text in pieces of `size` bytes.
Json read_in_pieces(const TextModel& model, const AnswerRules& rules,
                    std::span<const TokenId> answer, size_t size) {
  TextStream::Splitter splitter;
  if (model.has_channels)
    splitter.emplace<ChannelSplitter>(model.tokenizer, std::span<const TokenId>(), true);
  TextStream stream({}, false, splitter);
  if (rules.parser) stream.read_calls(*rules.parser);
  AnswerParts parts;
  std::string text;
  const auto flush = [&] {
    for (size_t at = 0; at < text.size(); at += size) parts += stream.push(text.substr(at, size));
    text.clear();
  };
  for (const TokenId token : answer) {
    if (const std::string_view name = model.tokenizer.control_name(token); name.empty()) {
      text += model.spelling(token);
    } else {
      flush();
      parts += stream.push_token(model.spelling(token), name);
    }
  }
  flush();
  parts += stream.finish();
  Json calls = Json::array();
  for (const CallPiece& call : parts.calls)
    calls.push_back(Json::array({call.name, call.arguments}));
  return {{"calls", calls}, {"content", parts.text}};
}

// How many of the answer's bytes the grammar allows.
size_t allowed_bytes(const TextModel& model, const AnswerRules& rules,
                     std::span<const TokenId> answer) {
  const auto constraint =
      GrammarCompiler(model, model.tokenizer.size()).compile(rules.grammar)->start();
  std::vector<uint32_t> mask((model.tokenizer.size() + 31) / 32);
  size_t bytes = 0;
  for (const TokenId token : answer) {
    if (model.tokenizer.is_end(token) || !constraint->allowed(mask) ||
        (mask[token / 32] >> token % 32 & 1) == 0)
      break;
    constraint->accept(token);
    bytes += std::max(model.spelling(token).size(), model.tokenizer.control_name(token).size());
  }
  return bytes;
}

Json chat_case(const std::filesystem::path& path, const std::string& line) {
  const JsonField request = JsonField::of_request(line);
  const TextModel model =
      load_text_model(path, ChatTemplateFile{"the template", request["template"].text()});
  const Conversation conversation = conversation_in(request);
  Json result = {{"text", model.chat.try_text(conversation)},
                 {"syntax", model.has_channels             ? "channels"
                            : model.call_syntax != nullptr ? model.call_syntax->name
                                                           : ""}};
  if (!request["answer"].present()) return result;
  const AnswerRules rules =
      make_answer_rules({.tools = conversation.tools, .is_chat = true}, model, {});
  if (!rules.has_calls) return result;
  const std::vector<TokenId> answer =
      model.tokenizer.encode(request["answer"].text(), {.add_special = false});
  const Json whole = read_in_pieces(model, rules, answer, line.size());
  for (const size_t size : {1, 2, 3, 5, 7, 11, 17, 40}) {
    if (read_in_pieces(model, rules, answer, size) != whole)
      fail(ErrorCode::kInternal, "pieces of {} bytes read otherwise", size);
  }
  result.update(whole);
  result["allowed_bytes"] = allowed_bytes(model, rules, answer);
  return result;
}

}  // namespace
}  // namespace hearth

int main(int argc, char** argv) {
  try {
    for (std::string line; argc == 2 && std::getline(std::cin, line);) {
      hearth::Json result;
      try {
        result = hearth::chat_case(argv[1], line);
      } catch (const hearth::Error& error) {
        if (error.code() != hearth::ErrorCode::kBadInput) throw;
        result = {{"error", error.what()}};
      }
      std::cout << result.dump(-1, ' ', true) << '\n';
    }
  } catch (const std::exception& exception) {
    std::cerr << exception.what() << '\n';
    return 1;
  }
}
