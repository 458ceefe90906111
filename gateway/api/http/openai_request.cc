#include "gateway/api/http/openai_request.h"

#include <charconv>
#include <limits>

#include "gateway/api/http/fields.h"
#include "gateway/engine/bad_field.h"

namespace hearth::http {
namespace {

constexpr int64_t kMaxInt32 = std::numeric_limits<int32_t>::max();

std::vector<TokenId> token_ids_of(const Json& list, std::string_view name) {
  if (!list.is_array()) bad_field(name, "{} must be a list of token ids", name);
  std::vector<TokenId> ids;
  ids.reserve(list.size());
  for (const Json& id : list) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() > uint64_t{kMaxInt32}) {
      bad_field(name, "{}[{}] must be a token id", name, ids.size());
    }
    ids.push_back(id.get<TokenId>());
  }
  return ids;
}

std::string content_of(Fields& message, bool required) {
  const Json* content = message.take("content");
  if (content == nullptr && !required) return "";
  if (content != nullptr && content->is_string()) return content->get<std::string>();
  if (content == nullptr || !content->is_array()) {
    message.reject("content", "must be a string or a list of text parts");
  }
  std::string text;
  for (size_t i = 0; i < content->size(); ++i) {
    Fields part((*content)[i], fmt::format("{}[{}]", message.name_of("content"), i));
    part.allow("type", {"text"});
    text.append(i == 0 ? "" : "\n").append(part.required_text("text"));
    part.ignore({"cache_control"});
    part.refuse_the_rest();
  }
  return text;
}

Conversation conversation_of(Fields& fields) {
  const Json* messages = fields.take("messages");
  if (messages == nullptr || !messages->is_array() || messages->empty()) {
    fields.reject("messages", "must be a list of at least one message");
  }
  ServiceLimits::check_message_count(messages->size());
  Conversation conversation;
  for (size_t i = 0; i < messages->size(); ++i) {
    Fields message((*messages)[i], fmt::format("messages[{}]", i));
    const std::string role = message.required_text("role");
    conversation.messages.push_back({role, content_of(message, role != "assistant")});
    message.allow("tool_calls", {Json::array()});
    // Clients send an answer back as they got it.
    message.ignore({"name", "tool_call_id", "reasoning_content", "annotations", "refusal"});
    message.refuse_the_rest();
  }
  if (const Json* arguments = fields.take("chat_template_kwargs")) {
    if (!arguments->is_object()) fields.reject("chat_template_kwargs", "must be an object");
    conversation.template_arguments = arguments->dump();
  }
  return conversation;
}

void read_chat(Fields& fields, OpenAiRequest& request) {
  request.query.prompt = conversation_of(fields);
  const std::optional<int64_t> top = fields.integer("top_logprobs", 0, kMaxLogprobs);
  if (fields.flag("logprobs")) {
    request.query.options.logprobs = top.value_or(0);
  } else if (top > 0) {
    fields.reject("top_logprobs", "needs logprobs to be true");
  }
}

void read_completion(Fields& fields, OpenAiRequest& request) {
  const Json* prompt = fields.take("prompt");
  if (prompt != nullptr && prompt->is_array() && !prompt->empty() &&
      (prompt->front().is_string() || prompt->front().is_array())) {
    if (prompt->size() > 1) {
      bad_field("prompt",
                "prompt lists {} prompts, which is not supported; send a request for each",
                prompt->size());
    }
    prompt = &prompt->front();
  }
  if (prompt == nullptr || !(prompt->is_string() || prompt->is_array())) {
    fields.reject("prompt", "must be a string or a list of token ids");
  }
  if (prompt->is_string()) {
    request.query.prompt = prompt->get<std::string>();
  } else {
    request.query.prompt = token_ids_of(*prompt, "prompt");
  }

  CompletionOptions& options = request.query.options;
  options.logprobs = fields.integer("logprobs", 0, kMaxLogprobs);
  request.format.echo = fields.flag("echo");
  if (request.format.echo) options.prompt_logprobs = options.logprobs;
  // Evaluation harnesses ask for one token and drop the last entry. Were an end token left out, as
  // it usually is, they would drop one of the prompt's.
  if (options.prompt_logprobs && options.max_tokens == 1U && !options.ignore_eos) {
    options.ignore_eos = request.format.lists_end_token = true;
  }
}

void read_logit_bias(Fields& fields, std::map<int32_t, float>& biases) {
  const Json* object = fields.take("logit_bias");
  if (object == nullptr) return;
  Fields values(*object, "logit_bias");
  for (const auto& [key, value] : object->get_ref<const Json::object_t&>()) {
    int32_t id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) {
      bad_field("logit_bias", "logit_bias has the key '{:.40}', which is not a token id", key);
    }
    biases[id] = values.number(key, 0);
  }
}

SamplingOptions sampling_of(Fields& fields, SamplingOptions sampling) {
  sampling.temperature = fields.number("temperature", sampling.temperature);
  sampling.top_p = fields.number("top_p", sampling.top_p);
  sampling.min_p = fields.number("min_p", sampling.min_p);
  sampling.repetition_penalty = fields.number("repetition_penalty", sampling.repetition_penalty);
  sampling.presence_penalty = fields.number("presence_penalty", sampling.presence_penalty);
  sampling.frequency_penalty = fields.number("frequency_penalty", sampling.frequency_penalty);
  if (const auto top_k = fields.integer("top_k", -1, kMaxInt32)) {
    sampling.top_k = std::max<int64_t>(*top_k, 0);
  }
  if (const Json* seed = fields.take("seed")) {
    if (!seed->is_number_integer()) fields.reject("seed", "must be an integer of 64 bits");
    sampling.seed = seed->get<uint64_t>();  // It wraps around, so -1 is kRandomSeed.
  }
  read_logit_bias(fields, sampling.logit_bias);
  return sampling;
}

CompletionOptions completion_options_of(Fields& fields, const SamplingOptions& defaults) {
  CompletionOptions options{.sampling = sampling_of(fields, defaults)};
  for (const std::string_view key : {"max_tokens", "max_completion_tokens"}) {
    const auto most = fields.integer(key, 0, std::numeric_limits<int64_t>::max());
    if (most) options.max_tokens = std::min(*most, kMaxInt32);
  }
  if (const Json* stop = fields.take("stop")) {
    const Json list = stop->is_array() ? *stop : Json::array({*stop});
    for (const Json& item : list) {
      if (!item.is_string()) fields.reject("stop", "must be a string or a list of strings");
      options.stops.push_back(item.get<std::string>());
    }
  }
  if (const Json* ids = fields.take("stop_token_ids")) {
    options.stop_ids = token_ids_of(*ids, "stop_token_ids");
  }
  options.ignore_eos = fields.flag("ignore_eos");
  return options;
}

void read_streaming(Fields& fields, AnswerFormat& format) {
  format.stream = fields.flag("stream");
  if (const Json* object = fields.take("stream_options")) {
    Fields options(*object, "stream_options");
    format.stream_usage = options.flag("include_usage");
    options.ignore({"include_obfuscation"});
    options.allow("continuous_usage_stats", {false});
    options.refuse_the_rest();
  }
}

// Options that cannot change the answer, and the values with which others ask for nothing.
void pass_harmless_options(Fields& fields) {
  fields.text("model");
  fields.ignore({"metadata", "parallel_tool_calls", "prediction", "prompt_cache_retention",
                 "service_tier", "store"});
  for (const std::string_view key : {"n", "best_of"}) fields.allow(key, {1});
  for (const std::string_view key : {"tools", "functions"}) fields.allow(key, {Json::array()});
  for (const std::string_view key : {"tool_choice", "function_call"}) {
    fields.allow(key, {"none", "auto"});
  }
  fields.allow("response_format", {Json::object({{"type", "text"}})});
  fields.allow("modalities", {Json::array({"text"})});
  fields.allow("suffix", {""});
  fields.allow("echo", {false});
}

}  // namespace

OpenAiRequest parse_openai_request(Endpoint endpoint, std::string_view body,
                                   const SamplingOptions& defaults) {
  const Json root = parse_body(body);
  Fields fields(root, "");
  OpenAiRequest request{.format = {.endpoint = endpoint}};
  request.query.options = completion_options_of(fields, defaults);
  request.query.user = fields.text("user").value_or("");
  // OpenAI's newer name for the end user. A backend may send both, and mean its own name by the
  // older.
  if (const std::optional<std::string> person = fields.text("safety_identifier")) {
    request.query.user += '\0' + *person;
  }
  request.query.prompt_cache_key = fields.text("prompt_cache_key").value_or("");
  read_streaming(fields, request.format);
  if (endpoint == Endpoint::kChat) {
    read_chat(fields, request);
  } else {
    read_completion(fields, request);
  }
  request.format.logprobs = request.query.options.logprobs.has_value();
  pass_harmless_options(fields);
  fields.refuse_the_rest();
  return request;
}

}  // namespace hearth::http
