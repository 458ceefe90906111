// Bad commands and loads must be refused: no answer, no crash, no hang.

#include "gateway/tools/check_worker/checks.h"

namespace hearth::check {
namespace {

// A good command of two tokens for layer 0, as a check spoils it.
struct BadCommand {
  size_t layer = 0;
  Selection::Kind kind = Selection::Kind::kList;  // The second token's.
  std::vector<uint32_t> list = {0, 1};            // The second token's neurons.
  size_t tokens = 2;
  size_t input_values = 0;
  std::function<void(CpuCommand&, const ColdChannel&)> spoil_shared;
};

using Spoiler = std::function<void(BadCommand& command, const TestLayer& layer)>;

// A GPU worker would wait for ever on a fence that a failed step left unset.
std::string refuse_shared(LoneWorker& worker, const BadCommand& bad, const FfnJob& job,
                          double timeout_seconds) {
  const ColdChannel channel = worker.channel();
  std::array commands = {worker.cold_command(0, bad.layer, job), worker.cold_command(1, 0, job)};
  worker.write_job(job);
  for (const CpuCommand& command : commands) worker.memory().at<Fence>(command.wait).signal();
  if (bad.spoil_shared) bad.spoil_shared(commands[0], channel);
  const uint32_t last_step = channel.mailbox.done.load();
  worker.ring(commands);
  std::string words = expect_refusal(
      worker, [&] { worker.await_step(); }, false);
  const auto patience = timeout_seconds == 0 ? SharedWord::kForever
                                             : std::chrono::duration_cast<SharedWord::Duration>(
                                                   std::chrono::duration<double>(timeout_seconds));
  if (!channel.mailbox.done.sleep_while(last_step, patience)) {
    fail(ErrorCode::kUnavailable, "it reported the error, but never set `done`");
  }
  for (const CpuCommand& command : commands) {
    if (worker.memory().at<Fence>(command.signal).is_set()) continue;
    fail(ErrorCode::kUnavailable, "it reported the error, but left a `signal` of the step unset");
  }
  return words;
}

std::string refuse_command(TestedWorker& tested, LoneWorker& worker, const TestLayer& layer,
                           const Spoiler& spoil) {
  BadCommand bad{.input_values = 2 * layer.width()};
  spoil(bad, layer);
  const std::vector<float> input(bad.input_values, 0.5F);
  std::vector<float> output(input.size());
  const std::array<Selection, 2> selections = {{{}, {bad.kind, bad.list}}};
  const FfnJob job{input, std::span(selections).first(bad.tokens), output};
  if (worker.shares_memory()) {
    return refuse_shared(worker, bad, job, tested.options().timeout_seconds);
  }
  return expect_refusal(worker, [&] { worker.run(bad.layer, job); });
}

std::string refuse_needless_threshold(TestedWorker& tested, const Layers& layers) {
  ColdLoad load = tested.load_of({layers[0]});
  load.layers[0].thresholding = {};
  LoneWorker& worker = tested.fresh();
  worker.load(std::move(load));
  Trial good(*layers[0]);
  in_context("a good command", [&] { worker.run(0, good.add_mixed(2).job()); });
  return refuse_command(tested, worker, *layers[0], [](BadCommand& bad, const TestLayer&) {
    bad.kind = Selection::Kind::kThreshold;
    bad.list.clear();
  });
}

Check::Body refuse_load(void (*spoil)(FfnSpec&)) {
  return [spoil](TestedWorker& tested, const Layers& layers) {
    ColdLoad load = tested.load_of({layers[0]});
    spoil(load.layers[0].ffn);
    LoneWorker& worker = tested.fresh();
    return expect_refusal(worker, [&] { worker.load(load); });
  };
}

void spoil_activation(FfnSpec& ffn) { ffn.activation = static_cast<Activation::Curve>(999); }

// If the worker fetches its weights, it is the gateway that reads the file and refuses.
void spoil_file_time(FfnSpec& ffn) {
  for (Tensor* tensor : {&ffn.gate, &ffn.up, &ffn.down, &ffn.up_bias}) {
    tensor->stamp.modified_ns -= 60'000'000'000;
  }
}

}  // namespace

std::string expect_refusal(LoneWorker& worker, FunctionRef<void()> attempt, bool is_call) {
  try {
    attempt();
  } catch (const Error& error) {
    const bool reported = worker.fault() == LoneWorker::Fault::kReported;
    if (reported && (!is_call || error.code() == ErrorCode::kBadInput)) return error.what();
    fail(ErrorCode::kUnavailable, "instead of refusing{}: {}",
         is_call ? " with INVALID_ARGUMENT" : "", error.what());
  }
  fail(ErrorCode::kUnavailable, "it accepted that, instead of reporting an error");
}

std::vector<Check> refusal_checks(const TestLayers& layers) {
  using enum Check::Scope;
  std::vector<Check> checks;
  const auto add = [&](std::string name, Check::Scope scope, const Spoiler& spoil) {
    const auto body = [spoil](TestedWorker& tested, const Layers& taken) {
      return refuse_command(tested, prove_working(tested, *taken[0]), *taken[0], spoil);
    };
    checks.push_back({std::move(name), &layers.narrow, body, scope});
  };
  const auto add_list = [&](std::string name, const std::vector<uint32_t>& list) {
    add(std::move(name), kAll, [list](BadCommand& bad, const TestLayer&) { bad.list = list; });
  };
  const auto add_shared = [&](std::string name, Check::Scope scope,
                              void (*spoil)(CpuCommand&, const ColdChannel&)) {
    add(std::move(name), scope,
        [spoil](BadCommand& bad, const TestLayer&) { bad.spoil_shared = spoil; });
  };

  add("bad layer", kAll, [](BadCommand& bad, const TestLayer&) { bad.layer = 1; });
  add("bad position: past the end", kAll,
      [](BadCommand& bad, const TestLayer& layer) { bad.list.back() = layer.size(); });
  add_list("bad position: 2^32 - 1", {0, UINT32_MAX});
  add_list("bad list: descending", {5, 4});
  add_list("bad list: repeated", {4, 4});
  add("bad selection kind", kAll, [](BadCommand& bad, const TestLayer&) {
    bad.kind = static_cast<Selection::Kind>(999);
    bad.list.clear();
  });
  checks.push_back({"bad threshold: no weights", &layers.narrow, refuse_needless_threshold});
  add("bad input: short", kGrpc, [](BadCommand& bad, const TestLayer&) { bad.input_values -= 2; });
  add("bad input: a token too many", kGrpc,
      [](BadCommand& bad, const TestLayer& layer) { bad.input_values += layer.width(); });
  add("bad input: no tokens", kGrpc,
      [](BadCommand& bad, const TestLayer&) { bad.tokens = bad.input_values = 0; });
  add_shared("bad operation", kSharedMemory, [](CpuCommand& command, const ColdChannel&) {
    command.operation = static_cast<CpuOperation>(99);
  });
  add_shared("bad token count", kSharedMemory, [](CpuCommand& command, const ColdChannel& channel) {
    command.tokens = channel.selections.size() + 1;
  });
  add_shared("bad list: count", kSharedMemory, [](CpuCommand&, const ColdChannel& channel) {
    channel.selections[1].count = 1U << 30;
  });
  add_shared("bad fence", kSharedMemory,
             [](CpuCommand& command, const ColdChannel&) { command.wait = uint64_t{1} << 40; });
  add_shared("bad piece", kLending, [](CpuCommand& command, const ColdChannel&) {
    command.operation = CpuOperation::kLend;
    command.piece = uint64_t{1} << 40;
    command.groups = 1;
    command.neurons = kGroup;
  });
  checks.push_back({"bad load: activation", &layers.narrow, refuse_load(spoil_activation)});
  checks.push_back({"bad load: changed file", &layers.narrow, refuse_load(spoil_file_time)});
  return checks;
}

}  // namespace hearth::check
