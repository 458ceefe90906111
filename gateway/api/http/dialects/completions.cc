#include "gateway/api/http/dialects/completions.h"

#include <algorithm>
#include <utility>

#include "common/base/bad_field.h"
#include "gateway/api/http/dialects/openai_answer.h"

namespace hearth::http {
namespace {

Prompt prompt_of(const JsonField& prompt, const std::string& suffix) {
  if (!suffix.empty()) return Infill{prompt.text(), suffix};
  if (prompt.is_text()) return prompt.text();
  if (!prompt.is_list()) prompt.reject("must be a string or a list of token ids");
  return blaming("prompt", [&] { return token_ids_of(prompt); });
}

std::vector<Prompt> prompts_of(const JsonField& body) {
  const JsonField given = body["prompt"];
  const auto suffix = body.get<std::string>("suffix", "");
  std::vector<Prompt> prompts;
  if (given.is_list() && (given.item(0).is_text() || given.item(0).is_list())) {
    given.for_each_item(
        [&](const JsonField& prompt) { prompts.push_back(prompt_of(prompt, suffix)); });
  } else {
    prompts.push_back(prompt_of(given, suffix));
  }
  return prompts;
}

size_t characters_begun(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

// Log-probabilities as four parallel lists. Borrows the tokenizer. Not thread-safe.
class LogprobColumns {
 public:
  // `echo` is the prompt's text, if the answer begins with it.
  LogprobColumns(const Tokenizer& tokenizer, std::string echo)
      : tokenizer_(tokenizer), echo_(std::move(echo)) {}

  // For the first token of a prompt, which nothing predicts.
  void add_first(TokenId token) {
    rows_.push_back({{.chosen = {token}}, find_in_echo(token), false});
  }

  void add(const Completion::Delta& delta) {
    for (const TokenLogprobs& entry : delta.prompt_logprobs)
      rows_.push_back({entry, find_in_echo(entry.chosen.token)});
    for (const TokenLogprobs& entry : delta.logprobs) {
      pass_echo(echo_.size() - passed_);
      rows_.push_back({entry, offset_});
      offset_ += characters_begun(tokenizer_.piece(entry.chosen.token));
    }
  }

  bool empty() const { return rows_.empty(); }

  // What was added since the last call.
  ReplyJson take() {
    ReplyJson lists;
    for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
      lists[key] = ReplyJson::array();
    for (const auto& [entry, offset, predicted] : std::exchange(rows_, {})) {
      lists["tokens"].push_back(token_name(tokenizer_, entry.chosen.token));
      lists["token_logprobs"].push_back(predicted ? ReplyJson(finite_logprob(entry.chosen.logprob))
                                                  : ReplyJson());
      lists["top_logprobs"].push_back(predicted ? likeliest(entry) : ReplyJson());
      lists["text_offset"].push_back(offset);
    }
    return lists;
  }

 private:
  struct Row {
    TokenLogprobs entry;
    size_t offset = 0;
    bool predicted = true;
  };

  // Of two tokens with one text, the likelier counts.
  ReplyJson likeliest(const TokenLogprobs& entry) const {
    ReplyJson top = ReplyJson::object();
    const auto list = [&](const Logprob& other) {
      top.emplace(token_name(tokenizer_, other.token), finite_logprob(other.logprob));
    };
    std::ranges::for_each(entry.top, list);
    list(entry.chosen);
    return top;
  }

  // The pieces need not add up to the prompt: a tokenizer may put a space before it, and a control
  // token in it has no piece.
  size_t find_in_echo(TokenId token) {
    constexpr size_t kLongestGap = 256;
    const std::string_view rest = std::string_view(echo_).substr(passed_);
    std::string_view piece = tokenizer_.piece(token);
    if (offset_ == 0 && piece.starts_with(' ') && !rest.starts_with(piece)) piece.remove_prefix(1);
    const size_t gap = rest.substr(0, kLongestGap + piece.size()).find(piece);
    if (gap == std::string_view::npos) return offset_;
    pass_echo(gap);
    const size_t start = offset_;
    pass_echo(piece.size());
    return start;
  }

  void pass_echo(size_t bytes) {
    offset_ += characters_begun(std::string_view(echo_).substr(passed_, bytes));
    passed_ += bytes;
  }

  const Tokenizer& tokenizer_;
  std::string echo_;
  size_t passed_ = 0;  // Bytes of the echo that tokens have covered.
  size_t offset_ = 0;  // Characters of the echo and the answer that tokens have covered.
  std::vector<Row> rows_;
};

struct TextFormat {
  bool logprobs = false;
  bool echo = false;
  bool streams = false;
  bool lists_end_token = false;  // The query ignores end tokens only so that one is returned.
};

class TextChoice final : public ChoiceWriter {
 public:
  // `typed` is the prompt's text, unless it came as token ids.
  TextChoice(const Tokenizer& tokenizer, TextFormat format, const std::vector<TokenId>& prompt,
             const std::optional<std::string>& typed)
      : tokenizer_(tokenizer), format_(format) {
    if (format.echo) text_ = typed ? *typed : tokenizer.decode(prompt);
    if (!format.logprobs) return;
    logprobs_.emplace(tokenizer, text_);
    if (format.echo) logprobs_->add_first(prompt.front());
  }

  std::optional<FinishReason> absorb(const Completion::Delta& delta) override {
    if (logprobs_) logprobs_->add(delta);
    if (format_.lists_end_token && !delta.tokens.empty() && tokenizer_.is_end(delta.tokens.back()))
      return FinishReason::kStop;
    text_ += delta.text;
    return delta.finish;
  }

  bool has_news() const override { return !text_.empty() || (logprobs_ && !logprobs_->empty()); }

  void take(ReplyJson& choice) override {
    choice["text"] = std::exchange(text_, {});
    if (logprobs_ && !(format_.streams && logprobs_->empty()))
      choice["logprobs"] = logprobs_->take();
  }

 private:
  const Tokenizer& tokenizer_;
  TextFormat format_;
  std::string text_;  // That has not been written yet.
  std::optional<LogprobColumns> logprobs_;
};

}  // namespace

std::unique_ptr<Answer> begin_completion(Service& service, const JsonField& body, Query query) {
  const Streaming streaming = read_openai_request(body, service.model().sampling, query);
  query.prompts = prompts_of(body);
  CompletionOptions& options = query.options;
  options.logprobs = integer_within(body["logprobs"], 0, kMaxLogprobs);
  TextFormat format{options.logprobs.has_value(), body["echo"].flag_or(false), streaming.wanted};
  allow_only(body["top_logprobs"], {0});
  allow_only(body["tools"], {Json::array()});
  allow_only(body["tool_choice"], {"none", "auto"});
  std::vector<std::optional<std::string>> typed(query.prompts.size());
  if (format.echo) {
    allow_only(body["suffix"], {""});
    options.prompt_logprobs = options.logprobs;
    for (size_t i = 0; i < typed.size(); ++i) {
      if (const auto* text = std::get_if<std::string>(&query.prompts[i])) typed[i] = *text;
    }
  }
  // Evaluation harnesses ask for one token and drop the last entry. Were an end token left out, as
  // it usually is, they would drop one of the prompt's.
  if (options.prompt_logprobs && options.max_tokens == 1U && !options.ignore_eos) {
    options.ignore_eos = format.lists_end_token = true;
  }
  return std::make_unique<OpenAiAnswer>(
      service, std::move(query), streaming, "cmpl-", "text_completion",
      [&](size_t prompt, const std::vector<TokenId>& tokens) {
        return std::make_unique<TextChoice>(service.model().text.tokenizer, format, tokens,
                                            typed[prompt]);
      });
}

}  // namespace hearth::http
