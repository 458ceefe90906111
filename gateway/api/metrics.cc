#include "gateway/api/metrics.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>

namespace hearth {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

// Families in the order of their first samples. Every sample is labelled with the model.
class MetricsPage {
 public:
  explicit MetricsPage(std::string_view model) : model_(printable(model)) {}

  void gauge(std::string_view name, std::string_view help, double value, Labels labels = {}) {
    add(name, help, prometheus::MetricType::Gauge, std::move(labels)).gauge.value = value;
  }

  void counter(std::string_view name, std::string_view help, double value, Labels labels = {}) {
    add(name, help, prometheus::MetricType::Counter, std::move(labels)).counter.value = value;
  }

  void histogram(std::string_view name, std::string_view help, const Histogram& values) {
    auto& target = add(name, help, prometheus::MetricType::Histogram, {}).histogram;
    target.sample_sum = values.sum();
    for (size_t i = 0; i < values.counts().size(); ++i) {
      target.sample_count += values.counts()[i];
      target.bucket.push_back({target.sample_count, i < values.bounds().size()
                                                        ? values.bounds()[i]
                                                        : std::numeric_limits<double>::infinity()});
    }
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::ClientMetric& add(std::string_view name, std::string_view help,
                                prometheus::MetricType type, Labels labels) {
    const std::string full_name = fmt::format("hearth_{}", name);
    auto family = std::ranges::find(families_, full_name, &prometheus::MetricFamily::name);
    if (family == families_.end())
      family = families_.insert(family, {full_name, std::string(help), type});
    labels.push_back({"model_name", model_});
    return family->metric.emplace_back(prometheus::ClientMetric{.label = std::move(labels)});
  }

  const std::string model_;
  std::vector<prometheus::MetricFamily> families_;
};

void add_requests(const ServiceStats& stats, MetricsPage& page) {
  const Endings& endings = stats.endings;
  page.gauge("num_requests_running", "Requests that are being computed.", stats.engine.running);
  page.gauge("num_requests_waiting", "Requests in the queue.", stats.engine.waiting);
  for (const auto& [reason, count] : {std::pair{"stop", endings.stop},
                                      {"length", endings.length},
                                      {"abort", endings.abort},
                                      {"error", endings.error}}) {
    page.counter("request_success_total", "Requests that have ended, by reason.", count,
                 {{"finished_reason", reason}});
  }
  for (const auto& [kind, count] : stats.responses) {
    page.counter("responses_total", "Requests that were answered or refused, by status.", count,
                 {{"protocol", kind.first}, {"status", kind.second}});
  }
  page.counter("requests_rejected_total", "Requests that a full queue refused.", endings.rejected);
  page.histogram("request_prompt_tokens", "Length of answered prompts.", endings.prompt_tokens);
  page.histogram("request_generation_tokens", "Length of answers.", endings.generated_tokens);
}

void add_latencies(const ServiceStats& stats, MetricsPage& page) {
  const Latencies& latencies = stats.engine.latencies;
  page.histogram("request_queue_time_seconds", "From joining the queue to the start of work.",
                 latencies.queue);
  page.histogram("time_to_first_token_seconds", "From joining the queue to the first token.",
                 latencies.first_token);
  page.histogram("inter_token_latency_seconds", "From one token of an answer to the next.",
                 latencies.between_tokens);
  page.histogram("request_prefill_time_seconds", "From the start of work to the first token.",
                 stats.endings.prefill_seconds);
  page.histogram("request_decode_time_seconds", "From the first token to the last.",
                 stats.endings.decode_seconds);
  page.histogram("e2e_request_latency_seconds", "From joining the queue to the last token.",
                 stats.endings.total_seconds);
}

void add_tokens_and_cache(const ServiceStats& stats, MetricsPage& page) {
  const EngineStats& engine = stats.engine;
  page.counter("prompt_tokens_total", "Tokens of the prompts whose work has started.",
               engine.started_prompt_tokens);
  page.counter("computed_prompt_tokens_total",
               "Prompt tokens that were computed, and all that a preemption made it compute again.",
               engine.prefill.tokens);
  page.counter("generation_tokens_total", "Tokens generated.", engine.generated_tokens);
  page.counter("drafted_tokens_total", "Tokens that were drafted, and then checked.",
               engine.decode.drafted_tokens);
  page.counter("accepted_tokens_total", "Those of them that were right.",
               engine.decode.accepted_tokens);
  page.counter("prefix_cache_queries_total", "Prompt tokens that the KV cache could have held.",
               engine.started_prompt_tokens);
  page.counter("prefix_cache_hits_total", "Prompt tokens that it did hold.", engine.cached_tokens);
  page.counter("num_preemptions_total", "Times that a request gave up its KV pages.",
               engine.preemptions);
  page.gauge("kv_cache_usage_perc", "Share of the KV cache that requests hold, from 0 to 1.",
             stats.kv_usage());
  const size_t unused = engine.kv_pages - engine.used_kv_pages - engine.cached_kv_pages;
  for (const auto& [state, pages] : {std::pair{"used", engine.used_kv_pages},
                                     {"cached", engine.cached_kv_pages},
                                     {"free", unused}}) {
    page.gauge("kv_cache_pages", "Pages of the KV cache, by state.", pages, {{"state", state}});
  }
}

void add_neurons(const ServiceStats& stats, MetricsPage& page) {
  const auto add_side = [&page](const char* side, size_t held, uint64_t run, uint64_t fired) {
    const Labels labels = {{"side", side}};
    page.gauge("neurons", "FFN neurons that each side holds.", held, labels);
    page.counter("neurons_run_total", "Neurons selected, summed over tokens.", run, labels);
    page.counter("decode_neurons_fired_total", "Neurons that fired, summed over decoded tokens.",
                 fired, labels);
  };
  const EngineStats& engine = stats.engine;
  add_side("hot", stats.hot_neurons, engine.hot_neurons_run, engine.decode.hot_fired);
  add_side("cold", stats.cold_neurons, engine.cold_neurons_run, engine.decode.cold_fired);
  page.counter("decode_neurons_total", "All neurons, summed over decoded tokens.",
               stats.neurons_offered());
  page.gauge("density_ratio", "Share of neurons that fired in decoding, since the start.",
             stats.density());
  page.gauge("hot_share_ratio", "Share of those that were hot.", stats.hot_share());
}

void add_experts(const EngineStats::Phase& decode, MetricsPage& page) {
  const ExpertCounts& experts = decode.experts;
  for (const auto& [side, picks] :
       {std::pair{"hot", experts.hits}, {"cold", experts.picks - experts.hits}}) {
    page.counter("decode_expert_picks_total",
                 "Experts that routers picked, summed over decoded tokens.", picks,
                 {{"side", side}});
  }
  page.gauge("gpu_load_share_ratio",
             "Share of the picks that were hot, or in a dense model of the firing.",
             decode.gpu_load_share());
  page.gauge("expert_uploads_per_token", "Swaps for each decoded token, since the start.",
             decode.expert_uploads_per_token());
}

void add_phase(const char* name, const EngineStats::Phase& phase, MetricsPage& page) {
  page.counter("step_seconds_total", "Time in steps, sampling included.", phase.seconds,
               {{"phase", name}});
  page.counter("expert_uploads_total", "Experts that were copied to the GPU worker.",
               phase.experts.uploads, {{"phase", name}});
  for (size_t i = 0; i < phase.workers.size(); ++i) {
    const WorkerWork& work = phase.workers[i];
    const Labels labels = {{"worker", worker_name(i)}, {"phase", name}};
    page.counter("worker_busy_seconds_total", "Time that a worker computed.", work.busy_seconds,
                 labels);
    page.counter("worker_wait_seconds_total", "Time that a worker waited for the other side.",
                 work.wait_seconds, labels);
    page.counter("worker_read_bytes_total", "Bytes of weights that a worker read.",
                 work.stats.bytes_read, labels);
  }
}

}  // namespace

std::string write_metrics(const ServiceStats& stats) {
  MetricsPage page(stats.model_name);
  page.gauge("ready", "1 if the server is ready, as its health checks say.", stats.ready ? 1 : 0);
  add_requests(stats, page);
  add_latencies(stats, page);
  add_tokens_and_cache(stats, page);
  add_neurons(stats, page);
  add_experts(stats.engine.decode, page);
  page.counter("steps_total", "Passes through the model.", stats.engine.steps);
  add_phase("prefill", stats.engine.prefill, page);
  add_phase("decode", stats.engine.decode, page);
  page.counter("worker_restarts_total", "Times that the workers were replaced.",
               stats.engine.restarts);
  return page.text();
}

}  // namespace hearth
