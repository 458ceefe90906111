#include "gateway/trace/trace_events.h"

#include <algorithm>
#include <map>

#include "common/base/json.h"

namespace hearth {
namespace {

constexpr size_t kGatewayTrack = 1;
constexpr size_t kGpuTrack = 2;
constexpr size_t kFirstCpuTrack = 3;

// Added to a CPU worker's track, for the swaps that it lends between its other commands.
constexpr size_t kSwapThread = 1000;

struct Interval {
  uint64_t start, end;
};

void add_event(std::string& text, size_t track, std::string_view name, Interval time,
               Json arguments = Json::object(), size_t thread = 0) {
  const auto microseconds = [](uint64_t ns) { return static_cast<double>(ns) / 1000; };
  Json event;
  event["name"] = name;
  event["ph"] = "X";
  event["pid"] = track;
  event["tid"] = track + thread;
  event["ts"] = microseconds(time.start);
  event["dur"] = microseconds(time.end - time.start);
  event["args"] = std::move(arguments);
  text.append(",\n").append(event.dump());
}

// A viewer drops events that overlap on one track, so each is kept within what is left of the step.
Interval interval_of(const WorkResult& result, Interval left) {
  const uint64_t start = std::clamp(result.started_ns, left.start, left.end);
  return {start, start + std::min(result.nanoseconds, left.end - start)};
}

Json arguments_of(size_t tokens, const WorkResult& result, bool runs_neurons) {
  Json arguments;
  arguments["tokens"] = tokens;
  arguments["bytes_read"] = result.bytes_read;
  if (runs_neurons) {
    arguments["neurons_selected"] = result.neurons_run;
    arguments["neurons_fired"] = result.neurons_fired;
  }
  return arguments;
}

void add_command(std::string& text, size_t track, const CpuCommand& command,
                 const WorkResult& result, Interval time, size_t thread = 0) {
  const bool lends = command.operation == CpuOperation::kLend;
  Json arguments = arguments_of(command.tokens, result, !lends);
  arguments["layer"] = command.layer;
  add_event(text, track, lends ? "Lend" : "Cold", time, std::move(arguments), thread);
}

void add_instruction(std::string& text, const GpuInstruction& instruction, const WorkResult& result,
                     Interval time) {
  using enum GpuOperation;
  const GpuOperation operation = instruction.operation;
  Json arguments = arguments_of(instruction.tokens, result,
                                operation == kHot || operation == kShared || operation == kBorrow);
  if (operation != kHead) arguments["layer"] = instruction.layer;
  if (operation == kPublish || operation == kMerge || operation == kBorrow) {
    arguments["cpu_worker"] = instruction.worker + 1;
  }
  add_event(text, kGpuTrack, name_of(operation), time, std::move(arguments));
}

}  // namespace

std::string trace_names(std::span<const std::string> workers) {
  std::string text;
  for (size_t track = kGatewayTrack; track < kGpuTrack + workers.size(); ++track) {
    for (const std::string_view kind : {"process_name", "thread_name"}) {
      const Json event = {
          {"name", kind},
          {"ph", "M"},
          {"pid", track},
          {"tid", track},
          {"args", {{"name", track == kGatewayTrack ? "gateway" : workers[track - kGpuTrack]}}}};
      text.append(",\n").append(event.dump());
    }
  }
  return text;
}

std::string trace_step(const StepRecord& record) {
  const Interval step{record.started_ns, record.ended_ns};
  std::string text;
  Json arguments = {{"tokens", record.tokens}, {"outputs", record.outputs}};
  if (record.experts.picks > 0) {
    arguments["gpu_load_share"] = record.experts.hit_share();
    arguments["expert_uploads_per_token"] =
        static_cast<double>(record.experts.uploads) / record.tokens;
  }
  add_event(text, kGatewayTrack, record.kind == StepKind::kDraft ? "Draft" : "Step", step,
            std::move(arguments));

  std::vector<Interval> gpu_times;
  std::map<uint64_t, uint64_t> fence_times;  // When each was set, by its offset.
  for (size_t i = 0; i < record.gpu_results.size(); ++i) {
    const uint64_t earliest = i == 0 ? step.start : gpu_times.back().end;
    gpu_times.push_back(interval_of(record.gpu_results[i], {earliest, step.end}));
    if (record.program[i].operation == GpuOperation::kPublish) {
      fence_times[record.program[i].signal] = gpu_times.back().end;
    }
  }

  for (size_t worker = 0; worker < record.cpu_workers.size(); ++worker) {
    const auto& [commands, results] = record.cpu_workers[worker];
    uint64_t free_from = step.start;
    uint64_t swapped_until = step.start;
    const size_t in_turn = commands_in_turn(commands);
    for (size_t i = in_turn; i < results.size(); ++i) {
      const Interval time = interval_of(results[i], {swapped_until, step.end});
      add_command(text, kFirstCpuTrack + worker, commands[i], results[i], time, kSwapThread);
      swapped_until = time.end;
    }
    for (size_t i = 0; i < in_turn; ++i) {
      WorkResult result = results[i];
      if (result.started_ns == 0) result.started_ns = fence_times[commands[i].wait];
      const Interval time = interval_of(result, {free_from, step.end});
      add_event(text, kFirstCpuTrack + worker, "Wait", {free_from, time.start});
      add_command(text, kFirstCpuTrack + worker, commands[i], result, time);
      fence_times[commands[i].signal] = free_from = time.end;
    }
  }

  for (size_t i = 0; i < gpu_times.size(); ++i) {
    Interval time = gpu_times[i];
    const uint64_t wait = record.program[i].wait;
    const uint64_t answered = wait == 0 ? 0 : std::min(fence_times[wait], time.end);
    if (answered > time.start) {
      add_event(text, kGpuTrack, "Wait", {time.start, answered});
      time.start = answered;
    }
    add_instruction(text, record.program[i], record.gpu_results[i], time);
  }
  return text;
}

std::string trace_sampling(uint64_t started_ns, uint64_t ended_ns, size_t drafted_tokens,
                           size_t accepted_tokens) {
  std::string text;
  add_event(text, kGatewayTrack, "Sample", {started_ns, ended_ns},
            {{"drafted_tokens", drafted_tokens}, {"accepted_tokens", accepted_tokens}});
  return text;
}

}  // namespace hearth
