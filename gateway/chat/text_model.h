#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "gateway/chat/call_syntax.h"
#include "gateway/chat/chat_format.h"
#include "gateway/chat/chat_template_file.h"
#include "gateway/chat/infill.h"
#include "gateway/chat/reasoning.h"
#include "gateway/text/tokenizer.h"

namespace hearth {

struct Gguf;

// All that turns a model's text into tokens and back. Its const methods are thread-safe.
struct TextModel {
  Tokenizer tokenizer;
  ChatFormat chat;
  std::optional<ReasoningTags> reasoning_tags;
  bool answers_start_with_space = false;    // The tokenizer or the template puts it there.
  bool has_channels = false;                // See channels.h.
  const CallSyntax* call_syntax = nullptr;  // Null also with channels.
  std::optional<InfillFormat> infill;

  // What a token adds to an answer that is constrained. There the markers of calls are text.
  std::string_view spelling(TokenId token) const;
};

// `model` is a GGUF file, which may hold only a vocabulary, or a Hugging Face folder. A tokenizer
// that is damaged or not supported is bad input; so is a replacement that cannot be rendered. The
// model's own template only gets a `fault`.
TextModel load_text_model(const std::filesystem::path& model,
                          const std::optional<ChatTemplateFile>& replacement = std::nullopt);

// The same, from a header that is already in memory.
TextModel load_text_model(const Gguf& gguf);

// For random weights: a token for each byte, and no template.
TextModel make_bytewise_text_model();

}  // namespace hearth
