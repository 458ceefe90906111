#include "gateway/tools/prepare/work_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "common/base/half.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/model/profile_file.h"
#include "common/model/tensor_reader.h"

namespace hearth {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WorkRates, token_seconds, products_per_second)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WorkSizes, tokens, held_out, probe_tokens, bands, max_rank)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Divergence, mean, standard_error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Divergences, mean, kinds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Excerpt, passage, first, count, kind)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WorkState, settings, rates, sizes, passages, held_out_passages,
                                   excerpts, observed_passages, trials)

namespace {

namespace fs = std::filesystem;

constexpr const char* kLockName = "hearth-lock";
constexpr const char* kStateName = "hearth-state";
constexpr const char* kInputsName = "hearth-inputs";
constexpr size_t kCandidateFloats = 6;

std::optional<WorkState> read_state(const fs::path& path) {
  try {
    return Json::parse(read_sealed_gguf(path).get<std::string>("state")).get<WorkState>();
  } catch (const std::exception& exception) {
    log::debug("{}", exception.what());
    return std::nullopt;
  }
}

}  // namespace

WorkFolder::WorkFolder(const fs::path& profile, const Model& model, const std::string& settings)
    : state{.settings = settings}, model_(model), path_(profile.string() + ".work") {
  check_writable(profile);
  lock_ = lock_file(path_ / kLockName, "waiting for another `hearth prepare` of this profile");
  if (std::optional<WorkState> earlier = read_state(path_ / kStateName);
      earlier && earlier->settings == settings) {
    state = *std::move(earlier);
    log::info("resuming the work in {}", path_.string());
  } else {
    clear();
  }
  std::error_code missing;
  if (!fs::exists(path_ / kInputsName, missing)) state.observed_passages = 0;
  inputs_ = Descriptor(open((path_ / kInputsName).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!inputs_.valid()) fail_errno(ErrorCode::kBadInput, "cannot write in " + path_.string());
}

WorkFolder::~WorkFolder() {
  if (state.passages.empty()) remove();
}

// Only names of ours, in case the folder was somebody else's before.
void WorkFolder::clear() const {
  std::error_code ignored;
  std::vector<fs::path> ours;
  for (fs::directory_iterator entry(path_, ignored), end; entry != end; entry.increment(ignored)) {
    const std::string name = entry->path().filename();
    if ((name.starts_with("hearth-") && name != kLockName) || name.ends_with(".tmp"))
      ours.push_back(entry->path());
  }
  for (const fs::path& file : ours) fs::remove(file, ignored);
}

void WorkFolder::remove() {
  if (!lock_.valid()) return;
  clear();
  unlink((path_ / kLockName).c_str());
  rmdir(path_.c_str());
  lock_.close();
}

size_t WorkFolder::free_bytes() const {
  std::error_code error;
  const fs::space_info space = fs::space(path_, error);
  return error || space.capacity == 0 ? SIZE_MAX : space.available;
}

void WorkFolder::save() const {
  if (fdatasync(inputs_.get()) != 0)
    fail_errno(ErrorCode::kInternal, "cannot write in " + path_.string());
  SealedGgufWriter writer;
  writer.add_key("state", Json(state).dump());
  AtomicFile file(path_ / kStateName);
  writer.write(file);
}

// By token, so that the file grows from its end.
uint64_t WorkFolder::input_offset(size_t layer, size_t token) const {
  return (token * model_.layers.size() + layer) * model_.width * sizeof(uint16_t);
}

void WorkFolder::write_inputs(size_t first_token, std::span<const float> observed) {
  const size_t width = model_.width;
  const size_t layers = model_.layers.size();
  const size_t tokens = observed.size() / layers / width;
  if (!std::ranges::all_of(observed, [](float value) { return std::isfinite(value); })) {
    fail(ErrorCode::kInternal,
         "the model gave values that are not finite; its file may be damaged");
  }
  std::vector<uint16_t> halves(observed.size());
  for (size_t row = 0; row < layers * tokens; ++row) {
    std::ranges::transform(
        observed.subspan(row * width, width),
        &halves[(row % tokens * layers + row / tokens) * width],
        [](float value) { return float_to_half(std::clamp(value, -kLargestHalf, kLargestHalf)); });
  }
  lseek(inputs_.get(), static_cast<off_t>(input_offset(0, first_token)), SEEK_SET);
  write_all(inputs_.get(),
            {reinterpret_cast<const char*>(halves.data()), halves.size() * sizeof(uint16_t)},
            (path_ / kInputsName).native());
}

Table WorkFolder::read_inputs(size_t layer, std::span<const size_t> tokens) const {
  const File file(path_ / kInputsName);
  Table table(tokens.size(), model_.width);
  std::vector<uint16_t> halves(model_.width);
  for (size_t i = 0; i < tokens.size(); ++i) {
    file.read(input_offset(layer, tokens[i]), std::as_writable_bytes(std::span(halves)));
    std::ranges::transform(halves, table.row(i).begin(), half_to_float);
  }
  return table;
}

fs::path WorkFolder::fit_path(size_t layer) const {
  return path_ / fmt::format("hearth-layer-{}", layer);
}

void WorkFolder::write_fit(size_t layer, const LayerFit& fit) const {
  std::vector<float> numbers;
  for (const auto& [choice, cost, fired, error, recall] : fit.candidates) {
    numbers.insert(numbers.end(), {static_cast<float>(choice.selector), choice.threshold, cost,
                                   fired, error, recall});
  }
  SealedGgufWriter writer;
  write_layer_profile(fit.profile, "", writer);
  writer.add_key("candidates", static_cast<int64_t>(fit.candidates.size()));
  writer.add_tensor("candidates", WeightType::kF32, 1, numbers);
  AtomicFile file(fit_path(layer));
  writer.write(file);
}

std::optional<LayerFit> WorkFolder::read_fit(const DenseLayer& layer) const {
  Gguf gguf;
  try {
    gguf = read_sealed_gguf(fit_path(layer.index));
  } catch (const Error&) {
    return std::nullopt;
  }
  LayerFit fit{read_layer_profile(gguf, "", layer.ffn)};
  const std::vector<float> numbers = read_floats(gguf.tensors.take(
      "candidates", {1, static_cast<size_t>(gguf.get<int64_t>("candidates")) * kCandidateFloats}));
  for (const float* at = numbers.data(); at < numbers.data() + numbers.size();
       at += kCandidateFloats) {
    fit.candidates.push_back(
        {{static_cast<Selector>(std::lround(at[0])), at[1]}, at[2], at[3], at[4], at[5]});
  }
  return fit;
}

}  // namespace hearth
