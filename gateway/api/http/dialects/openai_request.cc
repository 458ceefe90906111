#include "gateway/api/http/dialects/openai_request.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "common/base/bad_field.h"
#include "gateway/api/http/dialects/openai_tools.h"

namespace hearth::http {
namespace {

constexpr int64_t kMaxInt32 = std::numeric_limits<int32_t>::max();

void read_logit_bias(const JsonField& object, std::map<int32_t, float>& biases) {
  object.for_each_member([&](const std::string& key, const JsonField& bias) {
    int32_t id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) {
      object.reject(fmt::format("has the key '{:.40}', which is not a token id", key));
    }
    biases[id] = bias.present() ? bias.as<float>() : 0;
  });
}

SamplingOptions sampling_of(const JsonField& body, SamplingOptions sampling) {
  const auto read = [&](std::string_view key, float& value) {
    value = body.get<float>(key, value);
  };
  read("temperature", sampling.temperature);
  read("top_p", sampling.top_p);
  read("min_p", sampling.min_p);
  read("repeat_penalty", sampling.repetition_penalty);
  read("repetition_penalty", sampling.repetition_penalty);
  read("presence_penalty", sampling.presence_penalty);
  read("frequency_penalty", sampling.frequency_penalty);
  if (const auto top_k = integer_within(body["top_k"], -1, kMaxInt32)) {
    sampling.top_k = std::max<int64_t>(*top_k, 0);
  }
  if (const JsonField seed = body["seed"]; seed.present()) {
    if (!seed.json().is_number_integer()) seed.reject("must be an integer of 64 bits");
    sampling.seed = seed.json().get<uint64_t>();  // It wraps around, so -1 is kRandomSeed.
  }
  read_logit_bias(body["logit_bias"], sampling.logit_bias);
  return sampling;
}

void read_ending(const JsonField& body, CompletionOptions& options) {
  for (const std::string_view key :
       {"n_predict", "max_tokens", "max_completion_tokens", "max_output_tokens"}) {
    const auto limit = integer_within(body[key], -1, std::numeric_limits<int64_t>::max());
    if (limit && *limit >= 0) options.max_tokens = std::min(*limit, kMaxInt32);
  }
  const JsonField stop = body[body["stop_sequences"].present() ? "stop_sequences" : "stop"];
  const auto add_stop = [&](const JsonField& item) {
    if (!item.is_text()) stop.reject("must be a string or a list of strings");
    if (!item.text().empty()) options.stops.push_back(item.text());
  };
  if (stop.is_list()) {
    stop.for_each_item(add_stop);
  } else if (stop.present()) {
    add_stop(stop);
  }
  if (const JsonField ids = body["stop_token_ids"]; ids.present())
    options.stop_ids = token_ids_of(ids);
  options.ignore_eos = body["ignore_eos"].flag_or(false);
}

void read_user(const JsonField& body, Query& query) {
  query.user = body.get<std::string>("user", "");
  // OpenAI's newer name for the end user. A backend may send both, and mean its own name by the
  // older.
  if (const auto person = body.find<std::string>("safety_identifier")) query.user += '\0' + *person;
  query.prompt_cache_key = body.get<std::string>("prompt_cache_key", "");
}

Streaming streaming_of(const JsonField& body) {
  const JsonField options = body["stream_options"];
  const Streaming streaming{body["stream"].flag_or(false), options["include_usage"].flag_or(false)};
  ignore(options, {"include_obfuscation"});
  allow_only(options["continuous_usage_stats"], {false});
  return streaming;
}

}  // namespace

void read_options(const JsonField& body, const SamplingOptions& defaults, Query& query) {
  body.find<std::string>("model");
  ignore(body, {"metadata", "prediction", "prompt_cache_retention", "service_tier", "store"});
  query.options.sampling = sampling_of(body, defaults);
  read_ending(body, query.options);
  read_user(body, query);
}

Streaming read_openai_request(const JsonField& body, const SamplingOptions& defaults,
                              Query& query) {
  read_options(body, defaults, query);
  query.answers = integer_within(body["n"], 1, Query::kMaxAnswers).value_or(1);
  query.format = read_output_format(body);
  // Passing over one of these would give another answer than was asked for.
  allow_only(body["best_of"], {query.answers});
  allow_only(body["functions"], {Json::array()});
  allow_only(body["function_call"], {"none", "auto"});
  allow_only(body["modalities"], {Json::array({"text"})});
  allow_only(body["use_beam_search"], {false});
  for (const char* key : {"audio", "web_search_options"}) allow_only(body[key], {});
  return streaming_of(body);
}

std::string text_of(const JsonField& content, std::string_view separator) {
  if (content.is_text()) return content.text();
  if (!content.is_list()) content.reject("must be a string or a list of text parts");
  std::string text;
  for (size_t i = 0; i < content.size(); ++i) {
    const JsonField part = content.item(i);
    if (!part.is_object()) part.reject("must be an object");
    allow_only(part["type"],
               {"text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal"});
    text.append(i == 0 ? "" : separator)
        .append(part.get<std::string>(part["type"].json() == "refusal" ? "refusal" : "text"));
    ignore(part, {"annotations", "cache_control", "citations", "logprobs"});
  }
  return text;
}

void read_template_options(const JsonField& body, Conversation& conversation) {
  if (const JsonField arguments = body["chat_template_kwargs"]; arguments.present())
    conversation.template_arguments = arguments.source();
  conversation.enable_thinking = body.find<bool>("enable_thinking");
  conversation.reasoning_effort = body.get<std::string>("reasoning_effort", "");
  if (const JsonField reasoning = body["reasoning"]; reasoning.is_object()) {
    conversation.reasoning_effort =
        reasoning.get<std::string>("effort", conversation.reasoning_effort);
    if (const auto enabled = reasoning.find<bool>("enabled"))
      conversation.enable_thinking = enabled;
  }
}

void continue_last_message(Conversation& conversation) {
  const ChatMessage& last = conversation.messages.back();
  if (last.role != "assistant" || !last.calls.empty()) return;
  conversation.continues = !last.content.empty();
  if (!conversation.continues && conversation.messages.size() > 1) conversation.messages.pop_back();
}

std::optional<int64_t> integer_within(const JsonField& field, int64_t min, int64_t max) {
  if (!field.present()) return std::nullopt;
  const Json& value = field.json();
  const bool fits = value.is_number_unsigned() ? value.get<uint64_t>() <= static_cast<uint64_t>(max)
                                               : value.is_number_integer();
  if (!fits || value.get<int64_t>() < min)
    field.reject(fmt::format("must be an integer from {} to {}", min, max));
  return value.get<int64_t>();
}

std::vector<TokenId> token_ids_of(const JsonField& list) {
  if (!list.is_list()) list.reject("must be a list of token ids");
  std::vector<TokenId> ids;
  ids.reserve(list.size());
  for (const Json& id : list.json()) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() > uint64_t{kMaxInt32}) {
      bad_field(list.place(), "{}[{}] must be a token id", list.place(), ids.size());
    }
    ids.push_back(id.get<TokenId>());
  }
  return ids;
}

void ignore(const JsonField& object, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) static_cast<void>(object[key]);
}

void allow_only(const JsonField& field, std::initializer_list<Json> values) {
  if (field.present() && std::ranges::find(values, field.json()) == values.end())
    field.unsupported();
}

}  // namespace hearth::http
