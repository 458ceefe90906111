#include <algorithm>

#include "common/base/json.h"
#include "gateway/cli/commands.h"
#include "planner/device_split.h"

namespace hearth {
namespace {

Json describe_mode(const Model& model, const Profile& profile, Quality quality) {
  const SplitPlanner planner(model, &profile, quality, {});
  const Mode& mode = profile.mode(quality);
  const auto layers_with = [&](Selector selector) {
    return std::ranges::count(mode.choices, selector, &LayerChoice::selector);
  };
  return {{"mean_kl", mode.mean_kl},
          {"ffn_bytes_share",
           planner.predict(planner.without_gpu(1), {}).ffn_bytes / whole_ffn_bytes(model)},
          {"predictor_layers", layers_with(Selector::kPredictor)},
          {"threshold_layers", layers_with(Selector::kThreshold)},
          {"least_recall", std::ranges::min(mode.recalls)}};
}

std::string report_speeds(const QualitySpeeds& speeds, Json& json) {
  std::string text = "speed       ";
  for (const QualityInfo& quality : kQualities) {
    const auto [rate, speedup] = speeds[static_cast<size_t>(quality.quality)];
    json[quality.name].update({{"decode_tokens_per_s", rate}, {"speedup", speedup}});
    text += quality.quality == Quality::kExact
                ? fmt::format("exact measured {:.1f} tokens/s", rate)
                : fmt::format(", {} {:.2f} times as fast", quality.name, speedup);
  }
  return text + "\n";
}

}  // namespace

void prepare_command(const CommonArguments& common, PrepareOptions options) {
  if (!options.calibration_name.empty())
    options.calibration = read_text_argument(options.calibration_name);
  const std::optional<ChatTemplateFile> chat_template = read_chat_template_file(common);
  const LoadOptions load = locate_model(common);
  const Model model = open_model(load.model.source);
  if (model.has_experts()) {
    bad_input(
        "a mixture of experts needs no profile: its router says what to compute, and its hot "
        "experts follow the text; just run it");
  }
  const TextModel text_model = load_text_model(load.model.source.path, chat_template);
  text_model.chat.warn_of_fault();
  const auto [path, profile, speeds] = prepare_profile(model, text_model, load, options);

  std::vector<size_t> ranks;
  size_t parameters = 0;
  for (const LayerProfile& layer : profile.layers) {
    ranks.push_back(layer.predictor.rank());
    parameters += layer.predictor.parameters();
  }
  const double parameter_share = static_cast<double>(parameters) / model.parameters();
  Json json = {{"profile", printable(path.string())},
               {"fingerprint", profile.fingerprint},
               {"tokens", profile.tokens},
               {"predictor_ranks", ranks},
               {"predictor_parameter_share", parameter_share}};
  std::string text = fmt::format("profile     {}\n", printable(path.string()));
  for (const QualityInfo& quality : kQualities) {
    const Json& mode = json[quality.name] = describe_mode(model, profile, quality.quality);
    text += fmt::format("{:11} reads {:.0f}% of the FFN's bytes", quality.name,
                        100 * mode["ffn_bytes_share"].get<double>());
    if (quality.quality != Quality::kExact) {
      text += fmt::format(", at a KL of {:.4f} on held-out text; {} predictors, {} thresholds",
                          mode["mean_kl"].get<double>(), mode["predictor_layers"].get<int>(),
                          mode["threshold_layers"].get<int>());
    }
    text += "\n";
  }
  if (parameters > 0) {
    text += fmt::format(
        "predictors  ranks up to {}, {:.1f}% of the model's parameters, recall at least {:.1f}%\n",
        std::ranges::max(ranks), 100 * parameter_share,
        100 * std::min(json["fast"]["least_recall"].get<double>(),
                       json["balanced"]["least_recall"].get<double>()));
  }
  text += fmt::format("default     {}; --quality chooses another\n",
                      info(default_quality(profile)).name);
  json["default_quality"] = info(default_quality(profile)).name;
  if (speeds) text += report_speeds(*speeds, json);
  print(common.json ? json.dump() + "\n" : text);
}

}  // namespace hearth
