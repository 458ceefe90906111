#include "gateway/api/service.h"

#include "common/base/bad_field.h"
#include "common/base/digest.h"

namespace hearth {
namespace {

// A digest that a client cannot steer to another's, of 60 bits.
uint64_t identify(size_t key, std::initializer_list<std::string_view> names) {
  Digest digest;
  digest.add(std::to_string(key));
  for (const std::string_view name : names) digest.add(fmt::format(" {} ", name.size())).add(name);
  return std::stoull(digest.finish().substr(0, 15), nullptr, 16);
}

void adapt_for_query(Conversation& conversation, const Query& query, const TextModel& text) {
  std::vector<Tool> required = callable_tools(conversation.tools, query.tool_choice);
  if (query.tool_choice.mode != ToolChoice::Mode::kRequired) required.clear();
  adapt_to_template(conversation, required, text);
}

}  // namespace

// Encoding takes many times a text's size in memory, so long texts go one at a time.
std::unique_lock<std::mutex> Service::turn_to_encode(size_t bytes, const CallerHooks& caller) {
  constexpr size_t kLongText = 1 << 20;
  std::unique_lock turn(long_text_, std::defer_lock);
  if (bytes >= kLongText) turn.lock();
  if (caller.is_gone && caller.is_gone()) fail(ErrorCode::kCancelled, "the call was cancelled");
  return turn;
}

void ServiceLimits::check_message_count(size_t count) {
  if (count <= kMessages) return;
  bad_field("messages", "{} messages are more than the limit of {}", count, kMessages);
}

std::vector<TokenId> Service::tokenize(std::string_view text, EncodeOptions options,
                                       const CallerHooks& caller) {
  const auto turn = turn_to_encode(text.size(), caller);
  return model().text.tokenizer.encode(text, options);
}

void Service::set_model(std::unique_ptr<ServedModel> model) {
  owned_ = std::move(model);
  model_ = owned_.get();
}

ServedModel& Service::model() const {
  ServedModel* model = model_;
  if (model == nullptr) fail(ErrorCode::kUnavailable, "the model is still loading");
  return *model;
}

bool Service::ready() const {
  return model_ != nullptr && !withdrawn_ && model().loaded.engine().ready();
}

// Counts in `holders` while it lives. Empty if there are `most` already.
std::shared_ptr<void> Service::take_ticket(size_t& holders, size_t most) {
  {
    const std::lock_guard lock(mutex_);
    if (draining_) fail(ErrorCode::kUnavailable, "the server is stopping");
    if (holders == most) return nullptr;
    ++holders;
  }
  return {this, [this, &holders](void* /*self*/) {
            const std::lock_guard lock(mutex_);
            --holders;
            call_ended_.notify_all();
          }};
}

// Returns the options of the answers to this prompt.
CompletionOptions Service::prepare(Prompt prompt, const Query& query,
                                   std::vector<TokenId>& tokens) {
  ServedModel& served = model();
  CompletionOptions options = query.options;
  AnswerDemands demands{.format = query.format, .choice = query.tool_choice};
  if (auto* conversation = std::get_if<Conversation>(&prompt)) {
    adapt_for_query(*conversation, query, served.text);
    demands.tools = conversation->tools;
    demands.is_chat = options.is_chat = options.splits_reasoning = true;
    demands.continues = options.continues = conversation->continues;
  }
  blaming(options.is_chat ? "messages" : "prompt", [&] {
    const auto turn = turn_to_encode(prompt_bytes(prompt), options.hooks);
    const EngineLimits& limits = served.loaded.engine().limits();
    std::optional<Conversation> other =
        limits.has_state ? with_other_question(prompt) : std::nullopt;
    tokens = encode_prompt(std::move(prompt), served.text, limits);
    if (other) options.system_tokens = count_system_tokens(tokens, *std::move(other), served.text);
  });
  options.rules = make_answer_rules(demands, served.text, tokens);
  const std::string grammar = std::exchange(options.rules.grammar, {});
  if (grammar.empty()) return options;
  options.grammar = served.grammars.find(grammar);
  if (options.grammar) return options;
  if (!query.may_compile) throw NeedsCompiling();
  options.grammar =
      blaming(query.format.kind == OutputFormat::Kind::kAny ? "tools" : query.format.field,
              [&] { return served.grammars.compile(grammar, options.hooks.is_gone); });
  return options;
}

size_t Service::count_tokens(Query query) {
  Prompt& prompt = query.prompts.front();
  if (auto* conversation = std::get_if<Conversation>(&prompt))
    adapt_for_query(*conversation, query, model().text);
  const auto turn = turn_to_encode(prompt_bytes(prompt), query.options.hooks);
  return blaming("messages", [&] { return encode_whole(std::move(prompt), model().text).size(); });
}

Service::Calls Service::begin(Query query) {
  model();
  const std::shared_ptr<void> ticket = take_ticket(calls_, SIZE_MAX);
  if (query.prompts.size() * query.answers > Query::kMaxAnswers) {
    bad_field(query.answers > 1 ? "n" : "prompt", "{} answers are more than the limit of {}",
              query.prompts.size() * query.answers, Query::kMaxAnswers);
  }
  query.options.client = std::to_string(identify(query.key, {query.host, query.user}));
  query.options.tenant = query.key;
  query.options.prefix_scope =
      access_.prefix_sharing == PrefixSharing::kWithinKey
          ? identify(query.key, {})
          : identify(query.key, {query.host, query.user, query.prompt_cache_key});
  // Nothing is queued until all is known to be right.
  std::vector<std::vector<TokenId>> prompts(query.prompts.size());
  std::vector<CompletionOptions> options;
  options.reserve(prompts.size());
  for (size_t i = 0; i < prompts.size(); ++i)
    options.push_back(prepare(std::move(query.prompts[i]), query, prompts[i]));
  Calls calls;
  for (size_t i = 0; i < prompts.size() * query.answers; ++i) {
    CompletionOptions own = options[i / query.answers];
    if (own.sampling.seed != kRandomSeed) own.sampling.seed += i % query.answers;
    calls.push_back(submit(prompts[i / query.answers], std::move(own)));
    calls.back()->ticket = ticket;
  }
  return calls;
}

std::unique_ptr<Service::Call> Service::submit(const std::vector<TokenId>& prompt,
                                               CompletionOptions options) {
  ServedModel& served = model();
  try {
    // NOLINTNEXTLINE(modernize-make-unique): a Completion cannot be moved into place.
    return std::unique_ptr<Call>(
        new Call{*this, nullptr,
                 Completion(served.loaded.engine(), served.text, prompt, std::move(options))});
  } catch (const Error& error) {
    const std::lock_guard lock(mutex_);
    endings_.add_failure(error.code());
    throw;
  }
}

void Service::count_ending(const Completion& completion) {
  const std::lock_guard lock(mutex_);
  if (const std::optional<FinishReason> reason = completion.finish()) {
    endings_.add_answer(*reason, completion.cost(), completion.prompt().size(),
                        completion.completion_tokens());
  } else {
    endings_.add_failure(completion.failure().value_or(ErrorCode::kCancelled));
  }
}

ServiceStats Service::stats() const {
  ServiceStats stats{.model_name = model_name_, .ready = ready()};
  if (ServedModel* served = model_) {
    const Plan& plan = served->loaded.plan();
    stats.hot_neurons = plan.hot_neurons();
    stats.cold_neurons = plan.cold_neurons();
    stats.engine = served->loaded.engine().stats();
    // A counter that appears only with its first step would lose that step's share of a rate.
    for (EngineStats::Phase* phase : {&stats.engine.prefill, &stats.engine.decode}) {
      phase->workers.resize(std::max(phase->workers.size(), 1 + plan.link.list_capacities.size()));
    }
  }
  const std::lock_guard lock(mutex_);
  stats.endings = endings_;
  stats.responses = log_.counts();
  return stats;
}

std::unique_ptr<LiveTrace> Service::begin_trace(double seconds) {
  if (!(seconds > 0 && seconds <= LiveTrace::kMaxSeconds)) {
    bad_field("seconds", "seconds is {}; it must be above 0 and at most {}", seconds,
              LiveTrace::kMaxSeconds);
  }
  Tracer& tracer = *model().loaded.plan().options.instruments.tracer;
  std::shared_ptr<void> ticket = take_ticket(traces_, LiveTrace::kMaxAtOnce);
  if (!ticket) {
    fail(ErrorCode::kExhausted, "{} traces are being taken already; try again later",
         LiveTrace::kMaxAtOnce);
  }
  const auto drains = [this] {
    const std::lock_guard lock(mutex_);
    return draining_;
  };
  return std::make_unique<LiveTrace>(tracer, seconds, drains, std::move(ticket));
}

void Service::drain(std::chrono::seconds limit) {
  withdraw();
  std::unique_lock lock(mutex_);
  draining_ = true;
  call_ended_.wait_for(lock, limit, [this] { return calls_ == 0; });
}

}  // namespace hearth
