#include "gateway/tools/check_worker/tested_worker.h"

#include <algorithm>

#include "common/neurons/piece.h"

namespace hearth::check {
namespace {

// Each one costs a whole timeout.
constexpr size_t kMaxStalls = 3;

// No load or command here is long, so signs of progress excuse only this many timeouts.
constexpr double kTimeoutsPerCall = 5;

}  // namespace

const LoneWorker& TestedWorker::greet() {
  if (worker_ != nullptr && !used_) return *worker_;
  dismiss();
  lost_ = true;
  worker_ = std::make_unique<LoneWorker>(options_);
  lost_ = used_ = false;
  worker_->limit_calls(kTimeoutsPerCall * options_.timeout_seconds);
  return *worker_;
}

LoneWorker& TestedWorker::fresh() {
  greet();
  used_ = true;
  return *worker_;
}

LoneWorker& TestedWorker::hold(const Layers& layers) {
  if (held_ == layers && !worker_->spent()) return *worker_;
  size_t piece_bytes = 0;
  for (const TestLayer* layer : layers) {
    const PieceLayout whole(layer->load.ffn, layer->size(), layer->load.ffn.neurons() / kGroup);
    piece_bytes = std::max(piece_bytes, whole.bytes());
  }
  fresh().load(load_of(layers), piece_bytes);
  held_ = layers;
  return *worker_;
}

bool TestedWorker::takes(const Layers& layers) {
  try {
    hold(layers);
    return true;
  } catch (const Error& error) {
    if (lost_ || has_stalled()) throw;
    if (layers.size() > 1) return false;  // One at a time will show which is at fault.
    if (error.code() != ErrorCode::kBadInput) {
      fail(error.code(), "{}: {}", layers[0]->label, error.what());
    }
    refusals_[layers[0]] = error.what();
    return false;
  }
}

const Layers& TestedWorker::accepted(const Layers& group) {
  const auto [found, is_new] = surveys_.try_emplace(&group, Survey{group});
  Survey& survey = found->second;
  try {
    if (is_new && !takes(group)) {
      std::erase_if(survey.accepted, [&](const TestLayer* layer) { return !takes({layer}); });
      if (!survey.accepted.empty()) hold(survey.accepted);
    }
  } catch (const Error& error) {
    survey.error = error;
  }
  if (survey.error) throw Error(*survey.error);
  return survey.accepted;
}

ColdLoad TestedWorker::load_of(const Layers& layers) const {
  ColdLoad load{.threads = options_.thread_count(), .max_tokens = kLargestBatch};
  for (const TestLayer* layer : layers) load.layers.push_back(layer->load);
  return load;
}

size_t TestedWorker::place_of(const TestLayer& layer) const {
  return std::ranges::find(held_.value(), &layer) - held_->begin();
}

FfnStats TestedWorker::run(Trial& trial) {
  FfnStats stats;
  in_context(trial.description(),
             [&] { stats = worker_->run(place_of(trial.layer()), trial.job()); });
  return stats;
}

void TestedWorker::dismiss() {
  if (worker_ == nullptr) return;
  if (has_stalled()) ++stalls_;
  if (kills_) worker_->abandon();
  worker_.reset();
  held_.reset();
}

std::string TestedWorker::reason_to_stop() const {
  if (lost_) return "it no longer answers";
  if (stalls_ + (has_stalled() ? 1 : 0) < kMaxStalls) return {};
  return fmt::format("it stalled {} times", kMaxStalls);
}

bool TestedWorker::has_stalled() const {
  return worker_ != nullptr && worker_->spent() && worker_->fault() == LoneWorker::Fault::kStalled;
}

void in_context(std::string_view context, FunctionRef<void()> body) {
  try {
    body();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", context, error.what());
  }
}

}  // namespace hearth::check
