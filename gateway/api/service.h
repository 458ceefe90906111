#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <variant>

#include "gateway/api/access.h"
#include "gateway/api/completion.h"
#include "gateway/api/live_trace.h"
#include "gateway/api/prompt.h"
#include "gateway/api/request_log.h"
#include "gateway/api/request_memory.h"
#include "gateway/api/stats.h"
#include "gateway/chat/text_model.h"
#include "gateway/workers/loaded_model.h"

namespace hearth {

// What a server answers with. The text model comes first, since the engine borrows it.
struct ServedModel {
  std::string name;
  TextModel text;
  SamplingOptions sampling;  // For what a request leaves out.
  LoadedModel loaded;
  GrammarCompiler grammars{text, loaded.engine().limits().vocabulary};
};

// The same on both ports.
struct ServiceLimits {
  static constexpr size_t kRequestBytes = size_t{16} << 20;

  static constexpr size_t kMessages = 1 << 16;
  static constexpr size_t kDetokenizedIds = 1 << 20;

  // More than kMessages are bad input.
  static void check_message_count(size_t count);

  size_t connections = 1024;                   // Of each port, and gRPC calls that generate.
  std::chrono::duration<double> patience{30};  // For a client that neither sends nor reads.

  // A stream that has nothing to say for this long says so, or a proxy would take it for dead.
  std::chrono::duration<double> keep_alive_interval() const {
    return std::min<std::chrono::duration<double>>(patience / 3, std::chrono::seconds(10));
  }
};

struct Query {
  static constexpr size_t kMaxAnswers = 128;

  std::vector<Prompt> prompts;
  size_t answers = 1;  // To each.
  OutputFormat format;
  ToolChoice tool_choice;
  bool may_compile = true;    // Otherwise a grammar that is not in the cache throws NeedsCompiling.
  CompletionOptions options;  // The service decides what follows from the rest of the query.
  size_t key = 0;             // From ApiKeys::identify().
  std::string host;           // The client's address, without its port.
  std::string user;
  std::string prompt_cache_key;
};

// The query should be begun again, on a thread that may wait for seconds.
class NeedsCompiling : public Error {
 public:
  NeedsCompiling() : Error(ErrorCode::kInternal, "the grammar is not compiled yet") {}
};

// What gRPC and HTTP share: the model, once it has loaded, and the calls in flight. Thread-safe.
class Service {
 public:
  // A generation in flight. Destroying it cancels that, and a drain waits until then. It must not
  // outlive the service.
  struct Call {
    ~Call() { service.count_ending(completion); }

    Service& service;
    std::shared_ptr<void> ticket;
    Completion completion;
  };

  // The answers to the first prompt, then those to the second, and so on.
  using Calls = std::vector<std::unique_ptr<Call>>;

  Service(std::string model_name, Access access, ServiceLimits limits)
      : model_name_(std::move(model_name)), access_(std::move(access)), limits_(limits) {}

  const Access& access() const { return access_; }
  const ServiceLimits& limits() const { return limits_; }
  RequestMemory& request_memory() { return request_memory_; }

  RequestLog& log() { return log_; }

  // Call once.
  void set_model(std::unique_ptr<ServedModel> model);

  // Throws kUnavailable while the model is loading.
  ServedModel& model() const;

  // The model has loaded, its workers are up, and it has not withdrawn.
  bool ready() const;

  // Encodes the prompts and compiles their grammar, which may take seconds, and queues them. Throws
  // as Completion does, and kUnavailable while loading or draining.
  Calls begin(Query query);

  // Of its first prompt, even if that is longer than the context.
  size_t count_tokens(Query query);

  // Throws kCancelled if the caller leaves before its turn.
  std::vector<TokenId> tokenize(std::string_view text, EncodeOptions options,
                                const CallerHooks& caller);

  // Also while the model loads.
  ServiceStats stats() const;

  // The trace ends early at a drain, and must not outlive the service. Throws for a length out of
  // range, while loading or draining, and if there are too many.
  std::unique_ptr<LiveTrace> begin_trace(double seconds);

  // It is not ready from now on, but still takes calls.
  void withdraw() { withdrawn_ = true; }
  bool withdrawn() const { return withdrawn_; }

  // Withdraws, refuses new calls, and returns when those in flight have ended or the time is up.
  void drain(std::chrono::seconds limit);

 private:
  std::shared_ptr<void> take_ticket(size_t& holders, size_t most);
  CompletionOptions prepare(Prompt prompt, const Query& query, std::vector<TokenId>& tokens);
  std::unique_ptr<Call> submit(const std::vector<TokenId>& prompt, CompletionOptions options);
  void count_ending(const Completion& completion);
  std::unique_lock<std::mutex> turn_to_encode(size_t bytes, const CallerHooks& caller);

  const std::string model_name_;
  const Access access_;
  const ServiceLimits limits_;
  std::unique_ptr<ServedModel> owned_;
  std::atomic<ServedModel*> model_ = nullptr;
  std::atomic<bool> withdrawn_ = false;
  std::mutex long_text_;
  RequestMemory request_memory_;
  RequestLog log_;

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable call_ended_;
  size_t calls_ = 0;
  size_t traces_ = 0;
  bool draining_ = false;
  Endings endings_;
};

}  // namespace hearth
