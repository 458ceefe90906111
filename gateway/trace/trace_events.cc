#include "gateway/trace/trace_events.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>

namespace hearth {
namespace {

constexpr size_t kGatewayTrack = 1;
constexpr size_t kFirstWorkerTrack = 2;

struct Interval {
  uint64_t start, end;
};

void add_event(std::string& text, size_t track, std::string_view name, Interval time,
               std::string_view arguments = {}) {
  const uint64_t length = time.end - time.start;
  fmt::format_to(std::back_inserter(text),
                 ",\n{{\"name\":\"{}\",\"ph\":\"X\",\"pid\":{},\"tid\":{},\"ts\":{}.{:03},"
                 "\"dur\":{}.{:03},\"args\":{{{}}}}}",
                 name, track, track, time.start / 1000, time.start % 1000, length / 1000,
                 length % 1000, arguments);
}

// A viewer drops events that overlap on one track, so each is kept within what is left of the step.
Interval interval_of(const WorkResult& result, Interval left) {
  const uint64_t start = std::clamp(result.started_ns, left.start, left.end);
  return {start, start + std::min(result.nanoseconds, left.end - start)};
}

void add_command(std::string& text, size_t track, const Command& command, const WorkResult& result,
                 Interval time) {
  const Operation operation = command.operation;
  std::string arguments = fmt::format(R"("tokens":{})", command.tokens);
  const auto add = [&](std::string_view key, uint64_t value) {
    fmt::format_to(std::back_inserter(arguments), R"(,"{}":{})", key, value);
  };
  if (operation != Operation::kHead) add("layer", command.layer);
  if (operation == Operation::kHot || operation == Operation::kCold ||
      operation == Operation::kBorrow) {
    add("neurons_selected", result.neurons_run);
    add("neurons_fired", result.neurons_fired);
  }
  if (operation == Operation::kPublish || operation == Operation::kMerge ||
      operation == Operation::kBorrow) {
    add("cpu_worker", command.worker + 1);
  }
  add("bytes_read", result.bytes_read);
  add_event(text, track, name_of(operation), time, arguments);
}

}  // namespace

std::string trace_names(std::span<const std::string> workers) {
  std::string text;
  for (size_t track = kGatewayTrack; track < kFirstWorkerTrack + workers.size(); ++track) {
    for (const std::string_view kind : {"process_name", "thread_name"}) {
      text += fmt::format(
          ",\n{{\"name\":\"{}\",\"ph\":\"M\",\"pid\":{},\"tid\":{},\"args\":{{\"name\":\"{}\"}}}}",
          kind, track, track,
          track == kGatewayTrack ? "gateway" : workers[track - kFirstWorkerTrack]);
    }
  }
  return text;
}

std::string trace_step(const StepRecord& record) {
  const Interval step{record.started_ns, record.ended_ns};
  std::string text;
  add_event(text, kGatewayTrack, "Step", step,
            fmt::format(R"("tokens":{},"outputs":{})", record.tokens, record.outputs));

  const StepRecord::Worker& gpu = record.workers[0];
  std::vector<Interval> gpu_times;
  std::map<uint64_t, uint64_t> fence_times;  // When each was set, by its offset.
  for (size_t i = 0; i < gpu.results.size(); ++i) {
    const uint64_t earliest = i == 0 ? step.start : gpu_times.back().end;
    gpu_times.push_back(interval_of(gpu.results[i], {earliest, step.end}));
    if (gpu.commands[i].operation == Operation::kPublish) {
      fence_times[gpu.commands[i].signal] = gpu_times.back().end;
    }
  }

  for (size_t worker = 1; worker < record.workers.size(); ++worker) {
    const auto& [commands, results] = record.workers[worker];
    uint64_t free_from = step.start;
    for (size_t i = 0; i < results.size(); ++i) {
      WorkResult result = results[i];
      if (result.started_ns == 0) result.started_ns = fence_times[commands[i].wait];
      const Interval time = interval_of(result, {free_from, step.end});
      add_event(text, kFirstWorkerTrack + worker, "Wait", {free_from, time.start});
      add_command(text, kFirstWorkerTrack + worker, commands[i], result, time);
      fence_times[commands[i].signal] = free_from = time.end;
    }
  }

  for (size_t i = 0; i < gpu_times.size(); ++i) {
    Interval time = gpu_times[i];
    const Command& command = gpu.commands[i];
    const uint64_t answered = command.wait == 0 ? 0 : std::min(fence_times[command.wait], time.end);
    if (answered > time.start) {
      add_event(text, kFirstWorkerTrack, "Wait", {time.start, answered});
      time.start = answered;
    }
    add_command(text, kFirstWorkerTrack, command, gpu.results[i], time);
  }
  return text;
}

std::string trace_sampling(uint64_t started_ns, uint64_t ended_ns) {
  std::string text;
  add_event(text, kGatewayTrack, "Sample", {started_ns, ended_ns});
  return text;
}

}  // namespace hearth
