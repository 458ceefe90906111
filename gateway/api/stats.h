#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "gateway/engine/engine.h"

// What a server has done since it started: the one source of /metrics and GetStats. Plain values.
namespace hearth {

// Requests that have ended, as their clients saw it. The engine cannot tell a stop string from a
// cancellation.
struct Endings {
  uint64_t stop = 0;
  uint64_t length = 0;
  uint64_t abort = 0;  // The client left.
  uint64_t error = 0;
  uint64_t rejected = 0;  // By a full queue.

  // The rest is of those that ended with `stop` or `length`.
  Histogram total_seconds = Histogram::of_seconds();
  Histogram prefill_seconds = Histogram::of_seconds();
  Histogram decode_seconds = Histogram::of_seconds();
  Histogram prompt_tokens = Histogram::of_tokens();
  Histogram generated_tokens = Histogram::of_tokens();

  void add_answer(FinishReason reason, const RequestCost& cost, size_t prompt, size_t generated);
  void add_failure(ErrorCode code);
};

struct ServiceStats {
  std::string model_name;
  bool ready = false;
  size_t hot_neurons = 0;  // The rest is zero or empty while the model loads.
  size_t cold_neurons = 0;
  EngineStats engine;
  Endings endings;
  std::map<std::pair<std::string, std::string>, uint64_t> responses;  // By protocol and status.

  double kv_usage() const;

  // The rest is of decode steps, since prompts run dense. A share is NaN if it is unknown.
  uint64_t neurons_offered() const {
    return engine.decode.computed_tokens() * (hot_neurons + cold_neurons);
  }
  double density() const;    // The share of those that fired.
  double hot_share() const;  // The share of these that are the GPU worker's.
};

// "gpu", "cpu0", "cpu1" and so on, for an index of EngineStats::Phase::workers.
std::string worker_name(size_t index);

}  // namespace hearth
