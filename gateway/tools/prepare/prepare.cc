#include "gateway/tools/prepare/prepare.h"

#include <algorithm>

#include "common/base/arithmetic.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/memory/state_size.h"
#include "common/model/profile_file.h"
#include "gateway/plan/profile_store.h"
#include "gateway/tools/prepare/calibration.h"
#include "gateway/tools/prepare/layer_work.h"
#include "gateway/tools/prepare/trials.h"
#include "gateway/workers/worker_group.h"

namespace hearth {
namespace {

constexpr size_t kMinContext = 16;

// Room for a batch of passages, within a bound on the KV cache, and for one sequence of `length`.
LoadOptions for_passages(LoadOptions load, const Model& model, size_t length) {
  constexpr size_t kCacheBytes = size_t{1536} << 20;
  if (length < kMinContext) {
    bad_input("a context of {} is too short to calibrate in; it takes {}", length, kMinContext);
  }
  load.plan.context = std::min(kLongestPassage, length);
  const StateSize each = state_size(model, {load.plan.kv_type});
  const size_t batch = std::clamp<size_t>(
      kCacheBytes / (load.plan.context * (each.per_page / kPageTokens) + each.per_slot), 4,
      kMaxSequences);
  load.plan.sequences = std::max(batch, ceil_div(length, load.plan.context));
  load.launch.threads = load.launch.thread_count();
  return load;
}

std::string settings_digest(const Profile& profile, size_t length, KvType kv_type,
                            const PrepareOptions& options) {
  return Digest()
      .add(fmt::format("{} {} {} {} {} {} {} {} ", HEARTH_VERSION, profile.fingerprint,
                       profile.quant ? info(*profile.quant).name : "", length,
                       static_cast<int>(kv_type), options.tokens.value_or(0), options.minutes,
                       options.calibration.has_value()))
      .add(options.calibration.value_or(""))
      .finish();
}

std::optional<Profile> existing_profile(const std::filesystem::path& path, const Model& model,
                                        const Profile& wanted) {
  try {
    Profile profile = read_profile(path, model, wanted.fingerprint);
    if (profile.quant == wanted.quant) return profile;
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return std::nullopt;
}

// Fills in each mode's choices and KL, on workers that hold every layer's selectors.
void choose_modes(const Model& model, LoadOptions load, std::span<const LayerFit> fits,
                  const Calibration& calibration, WorkFolder& folder, WorkProgress& progress,
                  Profile& profile) {
  auto draft = std::make_shared<Profile>(profile);
  draft->mode(Quality::kExact).choices.resize(fits.size());
  load.model.profile = draft;
  load.plan.sequences = 1;
  load.plan.context = std::ranges::max(calibration.held_out(), {}, &Passage::size).size();
  progress.begin("measuring each layer's sensitivity");
  const auto group = start_workers(load, model, {});
  const auto advance = [&](size_t tokens) {
    progress.advance(tokens * folder.state.rates.token_seconds);
  };
  Trials trials(*group, group->plan(), calibration.held_out(), folder, advance);
  const std::vector<double> sensitivities =
      measure_sensitivities(fits, folder.state.sizes.bands, trials);

  const WorkTimes times = calibration.times();
  profile.mode(Quality::kExact).choices.resize(fits.size());
  for (const QualityInfo& quality : std::span(kQualities).subspan(1)) {
    progress.begin(fmt::format("checking `{}` on held-out text", quality.name));
    const double before = progress.done();
    profile.mode(quality.quality) = search_mode(fits, sensitivities, quality.kl_budget, trials);
    progress.skip(times.checking / 2 - (progress.done() - before));
  }
}

// On workers that are placed as they will be for `balanced`.
QualitySpeeds measure_speeds(const Model& model, LoadOptions load, const Profile& profile,
                             Passage passage) {
  log::info("timing each quality");
  passage.resize(
      std::min({passage.size(), kLongestPassage, profile.fitted_positions.value_or(SIZE_MAX)}));
  load.model.profile = std::make_shared<Profile>(profile);
  load.model.quality = Quality::kBalanced;
  load.plan.sequences = kQualities.size();  // They share their pages, but not a recurrent state.
  load.plan.kv_tokens = load.plan.context = passage.size();
  const auto group = start_workers(load, model, {});
  return time_qualities(*group, group->plan(), passage);
}

}  // namespace

Prepared prepare_profile(const Model& model, const TextModel& text, LoadOptions load,
                         const PrepareOptions& options) {
  const size_t length = sequence_length(
      model, std::min(load.plan.context_for(model), kMaxSequences * kLongestPassage));
  load = for_passages(std::move(load), model, length);
  std::optional<TokenizedText> given;
  if (options.calibration) {
    check_calibration(given.emplace(text.tokenizer, *options.calibration, model.vocabulary),
                      options.calibration_name);
  }
  if (options.output && !options.if_missing) check_writable(*options.output);
  Profile profile{.fingerprint = find_fingerprint(model, load.launch.threads),
                  .quant = load.model.source.quant};
  const std::filesystem::path path =
      options.output ? *options.output
                     : cached_profile_path(model, profile.fingerprint, profile.quant);
  const auto to_keep = [&] {
    return options.if_missing ? existing_profile(path, model, profile) : std::nullopt;
  };
  if (std::optional<Profile> found = to_keep()) return {path, *std::move(found)};
  std::error_code reported_next;
  if (!options.output) std::filesystem::create_directories(path.parent_path(), reported_next);
  WorkFolder folder(path, model, settings_digest(profile, length, load.plan.kv_type, options));
  // The run that we waited for may have written it.
  if (std::optional<Profile> found = to_keep()) return {path, *std::move(found)};

  Calibration calibration(model, text, given ? &*given : nullptr, length, folder);
  WorkProgress& progress = calibration.gather(load, 60 * options.minutes, options.tokens);
  profile.tokens = count_tokens(folder.state.passages);
  const std::vector<LayerFit> fits =
      fit_layers(model, calibration, folder, load.launch.threads, progress);
  for (const LayerFit& fit : fits) profile.layers.push_back(fit.profile);
  if (model.positions.present() && folder.state.sizes.max_rank > 0 &&
      calibration.fitted_positions() < model.context_limit) {
    profile.fitted_positions = calibration.fitted_positions();
    log::warn("the text reached only position {}, so later tokens will run every neuron",
              *profile.fitted_positions);
  }
  choose_modes(model, load, fits, calibration, folder, progress, profile);
  count_firing(model, calibration, fits, load.launch.threads, progress, profile);

  profile.keep_only({{Quality::kBalanced, Quality::kFast}});
  AtomicFile file(path, folder.path());
  write_profile(profile, file);
  Prepared prepared{path, read_profile(path, model, profile.fingerprint)};
  folder.remove();
  prepared.speeds = measure_speeds(model, load, prepared.profile, calibration.held_out()[0]);
  return prepared;
}

}  // namespace hearth
