#include "common/model/profile_file.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "common/model/tensor_reader.h"

namespace hearth {
namespace {

constexpr std::string_view kProfileType = "hearth-profile";
constexpr std::string_view kReduceName = "predictor_reduce";
constexpr std::string_view kExpandName = "predictor_expand";

template <typename... Parts>
std::string joined(const Parts&... parts) {
  return (std::string() + ... + std::string(parts));
}

std::string layer_prefix(size_t layer) { return fmt::format("blk.{}.", layer); }

[[noreturn]] void refuse_entry(const Gguf& gguf, std::string_view name) {
  bad_input("{} is damaged: {} is not valid", gguf.tensors.file.string(), name);
}

template <typename Number>
Number number_within(const Gguf& gguf, const std::string& key, Number least, Number most) {
  const Number value = gguf.get<Number>(key);
  if (!(value >= least && value <= most)) refuse_entry(gguf, key);
  return value;
}

std::vector<float> take_per_neuron(Gguf& gguf, const std::string& name, const FfnSpec& ffn,
                                   float most = std::numeric_limits<float>::max()) {
  std::vector<float> values = read_floats(gguf.tensors.take(name, {1, ffn.neurons()}));
  const auto in_range = [&](float value) { return value >= 0 && value <= most; };
  if (!std::ranges::all_of(values, in_range)) refuse_entry(gguf, name);
  return values;
}

Predictor take_predictor(Gguf& gguf, std::string_view prefix, const FfnSpec& ffn) {
  const std::string reduce = joined(prefix, kReduceName);
  const std::string expand = joined(prefix, kExpandName);
  const auto found = gguf.tensors.entries.find(reduce + ".weight");
  if (found == gguf.tensors.entries.end()) return {};
  const size_t rank = found->second.shape.empty() ? 0 : found->second.shape[0];
  if (rank == 0 || rank % kGroup != 0 || rank > ffn.width()) refuse_entry(gguf, reduce);
  return {gguf.tensors.take(reduce + ".weight", {rank, ffn.width()}),
          gguf.tensors.take(reduce + ".bias", {1, rank}),
          gguf.tensors.take(expand + ".weight", {ffn.neurons(), rank}),
          gguf.tensors.take(expand + ".bias", {1, ffn.neurons()})};
}

void write_mode(const Mode& mode, std::string_view name, SealedGgufWriter& writer) {
  writer.add_key(joined(name, ".mean_kl"), mode.mean_kl);
  for (size_t layer = 0; layer < mode.choices.size(); ++layer) {
    const std::string prefix = joined(name, ".", layer_prefix(layer));
    writer.add_key(prefix + "selector", static_cast<int64_t>(mode.choices[layer].selector));
    writer.add_key(prefix + "threshold", double{mode.choices[layer].threshold});
    writer.add_key(prefix + "recall", mode.recalls[layer]);
    writer.add_tensor(prefix + "selected", WeightType::kF16, 1, mode.rates[layer].selected);
    writer.add_tensor(prefix + "fired", WeightType::kF16, 1, mode.rates[layer].fired);
  }
}

bool can_run(const LayerChoice& choice, const LayerProfile& layer, Quality quality) {
  if (choice.selector == Selector::kAll) return true;
  if (quality == Quality::kExact) return false;
  if (choice.selector == Selector::kPredictor) return layer.predictor.rank() > 0;
  return !layer.thresholding.down_weights.empty() && choice.threshold >= 0;
}

Mode take_mode(Gguf& gguf, const QualityInfo& quality, const Model& model, const Profile& profile) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  Mode mode{.mean_kl = number_within(gguf, joined(quality.name, ".mean_kl"), 0.0, kLargest)};
  for (const auto& [layer, ffn] : dense_layers(model)) {
    const std::string prefix = joined(quality.name, ".", layer_prefix(layer));
    mode.choices.push_back(
        {static_cast<Selector>(number_within<int64_t>(gguf, prefix + "selector", 0, 2)),
         static_cast<float>(number_within(gguf, prefix + "threshold", -kLargest, kLargest))});
    if (!can_run(mode.choices.back(), profile.layers[layer], quality.quality)) {
      refuse_entry(gguf, prefix + "selector");
    }
    mode.recalls.push_back(number_within(gguf, prefix + "recall", 0.0, 1.0));
    mode.rates.push_back({take_per_neuron(gguf, prefix + "selected", ffn, 1),
                          take_per_neuron(gguf, prefix + "fired", ffn, 1)});
  }
  return mode;
}

}  // namespace

void write_layer_profile(const LayerProfile& layer, std::string_view prefix,
                         SealedGgufWriter& writer) {
  const Thresholding& thresholding = layer.thresholding;
  writer.add_tensor(joined(prefix, "magnitudes"), WeightType::kF32, 1, layer.magnitudes);
  writer.add_key(joined(prefix, "up_leads"), int64_t{thresholding.up_leads ? 1 : 0});
  writer.add_tensor(joined(prefix, "lead_weights"), WeightType::kF32, 1, thresholding.lead_weights);
  writer.add_tensor(joined(prefix, "down_weights"), WeightType::kF32, 1, thresholding.down_weights);
  writer.add_tensor(joined(prefix, kReduceName, ".weight"), layer.predictor.reduce);
  writer.add_tensor(joined(prefix, kReduceName, ".bias"), layer.predictor.reduce_bias);
  writer.add_tensor(joined(prefix, kExpandName, ".weight"), layer.predictor.expand);
  writer.add_tensor(joined(prefix, kExpandName, ".bias"), layer.predictor.expand_bias);
}

LayerProfile read_layer_profile(Gguf& gguf, std::string_view prefix, const FfnSpec& ffn) {
  LayerProfile layer{.magnitudes = take_per_neuron(gguf, joined(prefix, "magnitudes"), ffn),
                     .predictor = take_predictor(gguf, prefix, ffn)};
  if (!gguf.tensors.entries.contains(joined(prefix, "down_weights"))) return layer;
  Thresholding& thresholding = layer.thresholding;
  thresholding.down_weights = take_per_neuron(gguf, joined(prefix, "down_weights"), ffn);
  if (!ffn.gated()) return layer;
  thresholding.lead_weights = take_per_neuron(gguf, joined(prefix, "lead_weights"), ffn);
  thresholding.up_leads = number_within<int64_t>(gguf, joined(prefix, "up_leads"), 0, 1) == 1;
  return layer;
}

void write_profile(const Profile& profile, AtomicFile& file) {
  SealedGgufWriter writer;
  writer.add_key("general.type", kProfileType);
  writer.add_key("hearth.version", kProfileVersion);
  writer.add_key("hearth.fingerprint", profile.fingerprint);
  if (profile.quant) writer.add_key("hearth.quant", static_cast<int64_t>(*profile.quant));
  writer.add_key("hearth.tokens", static_cast<int64_t>(profile.tokens));
  writer.add_key("hearth.dense_positions", static_cast<int64_t>(profile.dense_positions));
  if (profile.fitted_positions)
    writer.add_key("hearth.fitted_positions", static_cast<int64_t>(*profile.fitted_positions));
  for (size_t layer = 0; layer < profile.layers.size(); ++layer) {
    write_layer_profile(profile.layers[layer], layer_prefix(layer), writer);
  }
  for (const QualityInfo& quality : kQualities) {
    write_mode(profile.mode(quality.quality), quality.name, writer);
  }
  writer.write(file);
}

Profile read_profile(const std::filesystem::path& path, const Model& model,
                     std::string_view fingerprint) {
  Gguf gguf = read_sealed_gguf(path);
  if (gguf.get_or<std::string>("general.type", "") != kProfileType) {
    bad_input("{} is not a Hearth profile", path.string());
  }
  if (const auto version = gguf.get<int64_t>("hearth.version"); version != kProfileVersion) {
    bad_input("{} has profile version {}, but this Hearth reads version {}", path.string(), version,
              kProfileVersion);
  }
  Profile profile{.fingerprint = gguf.get<std::string>("hearth.fingerprint")};
  if (profile.fingerprint != fingerprint) {
    bad_input("{} is for another model: its fingerprint starts {:.12}, and this model's {:.12}",
              path.string(), profile.fingerprint, fingerprint);
  }
  if (gguf.metadata.contains("hearth.quant")) {
    const auto number = number_within<int64_t>(gguf, "hearth.quant", 0, 255);
    profile.quant = info(static_cast<WeightType>(number)).type;
  }
  profile.tokens = number_within<int64_t>(gguf, "hearth.tokens", 0, int64_t{1} << 40);
  profile.dense_positions = number_within<int64_t>(gguf, "hearth.dense_positions", 0, 1 << 30);
  if (gguf.metadata.contains("hearth.fitted_positions")) {
    profile.fitted_positions = number_within<int64_t>(gguf, "hearth.fitted_positions", 0, 1 << 30);
  }
  for (const auto& [layer, ffn] : dense_layers(model)) {
    profile.layers.push_back(read_layer_profile(gguf, layer_prefix(layer), ffn));
  }
  for (const QualityInfo& quality : kQualities) {
    profile.mode(quality.quality) = take_mode(gguf, quality, model, profile);
  }
  return profile;
}

}  // namespace hearth
