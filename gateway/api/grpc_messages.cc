#include "gateway/api/grpc_messages.h"

#include "hearth/v1/inference.pb.h"

namespace hearth {
namespace {

SamplingOptions read_sampling(const v1::Sampling& message, SamplingOptions options) {
  for (const auto& bias : message.logit_bias()) options.logit_bias[bias.first] = bias.second;
  if (message.has_temperature()) options.temperature = message.temperature();
  if (message.has_top_k()) options.top_k = message.top_k();
  if (message.has_top_p()) options.top_p = message.top_p();
  if (message.has_seed()) options.seed = message.seed();
  if (message.has_repetition_penalty()) options.repetition_penalty = message.repetition_penalty();
  if (message.has_min_p()) options.min_p = message.min_p();
  if (message.has_presence_penalty()) options.presence_penalty = message.presence_penalty();
  if (message.has_frequency_penalty()) options.frequency_penalty = message.frequency_penalty();
  return options;
}

Conversation read_conversation(const v1::GenerateRequest& request) {
  Conversation conversation{.template_arguments = request.template_arguments_json(),
                            .reasoning_effort = request.reasoning_effort(),
                            .continues = request.continue_last_message()};
  if (request.has_enable_thinking()) conversation.enable_thinking = request.enable_thinking();
  for (const v1::Message& given : request.messages()) {
    ChatMessage& message = conversation.messages.emplace_back(ChatMessage{
        given.role(), given.content(), given.reasoning(), {}, given.tool_call_id(), given.name()});
    for (const v1::ToolCall& call : given.tool_calls())
      message.calls.push_back({call.id(), call.name(), call.arguments_json()});
  }
  for (const v1::Tool& tool : request.tools()) {
    conversation.tools.push_back(Tool::of(
        tool.name(), tool.description().empty() ? std::nullopt : std::optional(tool.description()),
        tool.parameters_json(), tool.strict()));
  }
  return conversation;
}

ToolChoice read_tool_choice(const v1::ToolChoice& choice) {
  if (!choice.name().empty()) return {ToolChoice::Mode::kRequired, {choice.name()}, false};
  if (!v1::ToolChoice::Mode_IsValid(choice.mode())) bad_input("tool_choice has an unknown mode");
  const auto mode = choice.mode() == v1::ToolChoice::MODE_NONE       ? ToolChoice::Mode::kNone
                    : choice.mode() == v1::ToolChoice::MODE_REQUIRED ? ToolChoice::Mode::kRequired
                                                                     : ToolChoice::Mode::kAuto;
  return {.mode = mode, .parallel = !choice.single_call()};
}

OutputFormat read_constraint(const v1::GenerateRequest& request) {
  using Kind = OutputFormat::Kind;
  if (request.has_json_schema())
    return {Kind::kJsonSchema, request.json_schema(), {}, "json_schema"};
  if (request.has_regex()) return {Kind::kRegex, request.regex(), {}, "regex"};
  if (request.has_grammar()) return {Kind::kGrammar, request.grammar(), {}, "grammar"};
  if (!request.has_choices()) return {};
  return {Kind::kChoices,
          "",
          {request.choices().texts().begin(), request.choices().texts().end()},
          "choices"};
}

Prompt read_prompt(const v1::GenerateRequest& request) {
  const int given = int{!request.prompt().empty() || !request.suffix().empty()} +
                    int{!request.token_ids().empty()} + int{!request.messages().empty()};
  if (given == 0) bad_input("the request is empty: give one of prompt, token_ids and messages");
  if (given > 1) bad_input("give only one of prompt, token_ids and messages");
  ServiceLimits::check_message_count(request.messages_size());
  if (!request.messages().empty()) return read_conversation(request);
  if (!request.template_arguments_json().empty())
    bad_input("template_arguments_json goes only with messages");
  if (!request.tools().empty() || request.continue_last_message() ||
      request.has_enable_thinking() || !request.reasoning_effort().empty())
    bad_input(
        "tools, continue_last_message, enable_thinking and reasoning_effort go only with messages");
  if (!request.token_ids().empty())
    return std::vector<TokenId>(request.token_ids().begin(), request.token_ids().end());
  if (!request.suffix().empty()) return Infill{request.prompt(), request.suffix()};
  return request.prompt();
}

void write_logprobs(const TokenLogprobs& logprobs, const Tokenizer& tokenizer,
                    v1::TokenLogprobs& message) {
  const auto write = [&](const Logprob& each, v1::Logprob& target) {
    target.set_token_id(each.token);
    target.set_logprob(each.logprob);
    target.set_piece(std::string(tokenizer.piece(each.token)));
  };
  write(logprobs.chosen, *message.mutable_token());
  for (const Logprob& each : logprobs.top) write(each, *message.add_top());
}

std::string quality_of(const ServedModel& model) {
  return std::string(info(model.loaded.plan().options.model.quality).name);
}

void write_histogram(const Histogram& histogram, v1::Histogram& message) {
  message.set_count(histogram.count());
  message.set_sum(histogram.sum());
  message.mutable_bounds()->Add(histogram.bounds().begin(), histogram.bounds().end());
  message.mutable_bucket_counts()->Add(histogram.counts().begin(), histogram.counts().end());
}

void write_phase(const EngineStats::Phase& phase, v1::PhaseStats& message) {
  message.set_seconds(phase.seconds);
  message.set_hot_neurons_fired(phase.hot_fired);
  message.set_cold_neurons_fired(phase.cold_fired);
  for (size_t i = 0; i < phase.workers.size(); ++i) {
    v1::WorkerStats& worker = *message.add_workers();
    worker.set_name(worker_name(i));
    worker.set_busy_seconds(phase.workers[i].busy_seconds);
    worker.set_wait_seconds(phase.workers[i].wait_seconds);
    worker.set_bytes_read(phase.workers[i].stats.bytes_read);
  }
}

void write_endings(const Endings& endings, v1::Stats& message) {
  v1::EndedRequests& ended = *message.mutable_ended_requests();
  ended.set_stop(endings.stop);
  ended.set_length(endings.length);
  ended.set_abort(endings.abort);
  ended.set_error(endings.error);
  ended.set_rejected(endings.rejected);
  write_histogram(endings.total_seconds, *message.mutable_request_seconds());
  write_histogram(endings.prefill_seconds, *message.mutable_request_prefill_seconds());
  write_histogram(endings.decode_seconds, *message.mutable_request_decode_seconds());
  write_histogram(endings.prompt_tokens, *message.mutable_request_prompt_tokens());
  write_histogram(endings.generated_tokens, *message.mutable_request_generated_tokens());
}

void write_engine_stats(const EngineStats& stats, v1::Stats& message) {
  message.set_running_requests(stats.running);
  message.set_waiting_requests(stats.waiting);
  message.set_prompt_tokens(stats.prefill.tokens);
  message.set_generated_tokens(stats.generated_tokens);
  message.set_hot_neurons_run(stats.hot_neurons_run);
  message.set_cold_neurons_run(stats.cold_neurons_run);
  message.set_worker_restarts(stats.restarts);
  message.set_kv_pages(stats.kv_pages);
  message.set_used_kv_pages(stats.used_kv_pages);
  message.set_cached_kv_pages(stats.cached_kv_pages);
  message.set_cached_tokens(stats.cached_tokens);
  message.set_preemptions(stats.preemptions);
  message.set_steps(stats.steps);
  message.set_started_prompt_tokens(stats.started_prompt_tokens);
  write_histogram(stats.latencies.queue, *message.mutable_queue_seconds());
  write_histogram(stats.latencies.first_token, *message.mutable_time_to_first_token_seconds());
  write_histogram(stats.latencies.between_tokens, *message.mutable_inter_token_seconds());
  write_phase(stats.prefill, *message.mutable_prefill());
  write_phase(stats.decode, *message.mutable_decode());
}

}  // namespace

Query read_query(const v1::GenerateRequest& request, const SamplingOptions& defaults) {
  CompletionOptions::check_stop_count(request.stop_size());
  Query query{
      .format = read_constraint(request),
      .tool_choice = read_tool_choice(request.tool_choice()),
      .options = {.sampling = read_sampling(request.sampling(), defaults),
                  .stops = {request.stop().begin(), request.stop().end()},
                  .stop_ids = {request.stop_token_ids().begin(), request.stop_token_ids().end()},
                  .ignore_eos = request.ignore_eos()},
      .user = request.user(),
      .prompt_cache_key = request.prompt_cache_key()};
  if (request.has_max_tokens()) query.options.max_tokens = request.max_tokens();
  if (request.has_logprobs()) query.options.logprobs = request.logprobs();
  if (request.has_prompt_logprobs()) query.options.prompt_logprobs = request.prompt_logprobs();
  query.prompts.push_back(read_prompt(request));
  return query;
}

void write_response(const Completion::Delta& delta, const Completion& completion,
                    const ServedModel& model, v1::GenerateResponse& response) {
  response.set_text(delta.text);
  response.set_reasoning(delta.reasoning);
  response.mutable_token_ids()->Add(delta.tokens.begin(), delta.tokens.end());
  for (const TokenLogprobs& each : delta.logprobs) {
    write_logprobs(each, model.text.tokenizer, *response.add_logprobs());
  }
  for (const TokenLogprobs& each : delta.prompt_logprobs) {
    write_logprobs(each, model.text.tokenizer, *response.add_prompt_logprobs());
  }
  for (const CallPiece& piece : delta.calls) {
    v1::ToolCall& call = *response.add_tool_calls();
    call.set_id(piece.id);
    call.set_name(piece.name);
    call.set_arguments_json(piece.arguments);
    call.set_index(piece.index);
  }
  if (!delta.finish) return;
  response.set_finish_reason(completion.ended_with_calls()         ? v1::FINISH_REASON_TOOL_CALLS
                             : delta.finish == FinishReason::kStop ? v1::FINISH_REASON_STOP
                                                                   : v1::FINISH_REASON_LENGTH);
  response.set_quality(quality_of(model));
  const RequestCost& cost = completion.cost();
  v1::Usage& usage = *response.mutable_usage();
  usage.set_prompt_tokens(completion.prompt().size());
  usage.set_completion_tokens(completion.completion_tokens());
  usage.set_cached_tokens(cost.cached_tokens);
  v1::Timings& timings = *response.mutable_timings();
  timings.set_queue_seconds(cost.queue_seconds);
  timings.set_prefill_seconds(cost.prefill_seconds);
  timings.set_decode_seconds(cost.decode_seconds);
}

void write_model_info(const ServedModel& model, v1::ModelInfo& message) {
  const Plan& plan = model.loaded.plan();
  message.set_name(printable(model.name));
  message.set_architecture(plan.model.architecture);
  message.set_context_length(plan.limits.context);
  message.set_vocabulary_size(plan.model.vocabulary);
  message.set_layers(plan.model.layers.size());
  message.set_hot_neurons(plan.hot_neurons());
  message.set_cold_neurons(plan.cold_neurons());
  message.set_device(plan.device());
  message.set_gpu_layers(plan.gpu_layers());
  message.set_vram_bytes(plan.vram_bytes());
  message.set_quality(quality_of(model));
}

void write_stats(const ServiceStats& stats, v1::Stats& message) {
  message.set_ready(stats.ready);
  message.set_density(stats.density());
  message.set_hot_share(stats.hot_share());
  message.set_gpu_load_share(stats.engine.decode.gpu_load_share());
  message.set_expert_uploads_per_token(stats.engine.decode.expert_uploads_per_token());
  message.set_drafted_tokens(stats.engine.decode.drafted_tokens);
  message.set_accepted_tokens(stats.engine.decode.accepted_tokens);
  for (const auto& [kind, count] : stats.responses) {
    (*(kind.first == "http" ? message.mutable_http_responses()
                            : message.mutable_grpc_responses()))[kind.second] = count;
  }
  write_engine_stats(stats.engine, message);
  write_endings(stats.endings, message);
}

}  // namespace hearth
