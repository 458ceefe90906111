#include "gateway/chat/reasoning.h"

#include <gtest/gtest.h>

#include "gateway/chat/channels.h"
#include "gateway/chat/text_model.h"

namespace hearth {
namespace {

TEST(Reasoning, IsTheSameHoweverTheTextIsCut) {
  struct Case {
    std::string prompt, answer, reasoning, text;
  };
  const Tokenizer tokenizer = make_bytewise_text_model().tokenizer;
  for (const Case& each : std::vector<Case>{
           {"Q", "\n<think>\na < b </th\n</think>\n\nc </think> ", "a < b </th", "c </think> "},
           {"Q", " <thin air <think>", "", " <thin air <think>"},
           {"Q", " <thi", "", " <thi"},
           {"Q", "<think>cut </thi", "cut </thi", ""},
           {"Q", "<think>\n\n</think>\n\n", "", ""},
           {"Q<think>\n", "a<</think>b", "a<", "b"},
           {"Q<think>\n\n</think>\n\n", "a</think>b", "", "a</think>b"}}) {
    for (size_t size = 1; size <= each.answer.size(); ++size) {
      ReasoningSplitter splitter({"<think>", "</think>"}, tokenizer, tokenizer.encode(each.prompt));
      AnswerParts all;
      for (size_t at = 0; at < each.answer.size(); at += size) {
        all += splitter.push(each.answer.substr(at, size));
      }
      all += splitter.finish();
      EXPECT_EQ(all.reasoning, each.reasoning) << each.answer << ", " << size;
      EXPECT_EQ(all.text, each.text) << each.answer << ", " << size;
    }
  }
}

TEST(Channels, AnalysisIsReasoningAndTheRestIsText) {
  struct Case {
    std::vector<std::string> tokens;
    std::string reasoning, text;
  };
  const Tokenizer tokenizer = make_bytewise_text_model().tokenizer;
  for (const Case& each : std::vector<Case>{
           {{"<|channel|>", "ana", "lysis", "<|message|>", "so", "<|end|>", "<|start|>",
             "assistant", "<|channel|>", "final", "<|message|>", "y", "es"},
            "so",
            "yes"},
           {{"<|channel|>", "commentary", "<|message|>", "a", "<|end|>", "<|start|>", "assistant",
             "<|channel|>", "final", "<|constrain|>", "json", "<|message|>", "b"},
            "",
            "a\n\nb"},
           {{"<|channel|>", "fin"}, "", ""},
           {{"no ", "header"}, "", "no header"}}) {
    ChannelSplitter splitter(tokenizer, {});
    AnswerParts all;
    for (const std::string& token : each.tokens) {
      if (token.starts_with("<|")) {
        splitter.push_marker(token);
      } else {
        all += splitter.push(token);
      }
    }
    all += splitter.finish();
    EXPECT_EQ(all.reasoning, each.reasoning);
    EXPECT_EQ(all.text, each.text);
  }
}

}  // namespace
}  // namespace hearth
