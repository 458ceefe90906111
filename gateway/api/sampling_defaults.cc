#include "gateway/api/sampling_defaults.h"

#include <algorithm>
#include <array>
#include <string>
#include <system_error>
#include <variant>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/model/gguf.h"

namespace hearth {
namespace {

// Settings are under their names in generation_config.json, or else those that follow this in GGUF.
constexpr std::string_view kGgufPrefix = "general.sampling.";

Json read_gguf_settings(const std::filesystem::path& file) {
  Json settings = Json::object();
  for (const auto& [key, value] : read_gguf(file).metadata) {
    const bool suppresses = key == "tokenizer.ggml.suppress_tokens";
    if (!suppresses && !key.starts_with(kGgufPrefix)) continue;
    settings[key.substr(key.rfind('.') + 1)] =
        std::visit([](const auto& v) { return Json(v); }, value);
  }
  return settings;
}

// transformers reads the model's own config where there is no other.
Json read_folder_settings(const std::filesystem::path& folder) {
  std::error_code ignored;
  const std::filesystem::path file = folder / "generation_config.json";
  return read_json_object(exists(file, ignored) ? file : folder / "config.json");
}

// Both -1 and 0 may be written for no limit.
size_t count_of(const Json& value) {
  return static_cast<size_t>(std::clamp(value.get<double>(), 0.0, 1e9));
}

bool asks_for_unknown_sampler(const std::string& key, const Json& value) {
  constexpr auto kOffAtZero = std::to_array<std::string_view>(
      {"bad_words_ids", "begin_suppress_tokens", "epsilon_cutoff", "eta_cutoff", "min_length",
       "min_new_tokens", "mirostat", "no_repeat_ngram_size", "sequence_bias", "xtc_probability"});
  if (key == "typical_p" || key == "num_beams") return value != 1;
  return std::ranges::count(kOffAtZero, key) > 0 && value != 0 && !value.empty();
}

void apply(const std::string& key, const Json& value, size_t vocabulary, SamplingOptions& options) {
  constexpr float kBanned = -100;
  if (key == "temperature" || key == "temp") options.temperature = value.get<float>();
  if (key == "top_k") options.top_k = count_of(value);
  if (key == "top_p") options.top_p = value.get<float>();
  if (key == "min_p") options.min_p = value.get<float>();
  if (key == "repetition_penalty" || key == "penalty_repeat")
    options.repetition_penalty = value.get<float>();
  if (key == "penalty_last_n" && value >= 0) options.repetition_window = count_of(value);
  if (key == "presence_penalty") options.presence_penalty = value.get<float>();
  if (key == "frequency_penalty") options.frequency_penalty = value.get<float>();
  if (key == "suppress_tokens") {
    for (const Json& token : value) {
      if (token >= 0 && token < vocabulary) options.logit_bias[token.get<int32_t>()] = kBanned;
    }
  }
  if (asks_for_unknown_sampler(key, value)) bad_input("Hearth has no such sampler");
  options.check();
}

}  // namespace

SamplingOptions SamplingFlags::over(SamplingOptions options) const {
  options.temperature = temperature.value_or(options.temperature);
  options.top_k = top_k.value_or(options.top_k);
  options.top_p = top_p.value_or(options.top_p);
  options.min_p = min_p.value_or(options.min_p);
  options.repetition_penalty = repetition_penalty.value_or(options.repetition_penalty);
  options.presence_penalty = presence_penalty.value_or(options.presence_penalty);
  options.frequency_penalty = frequency_penalty.value_or(options.frequency_penalty);
  return options;
}

SamplingOptions read_model_sampling(const std::filesystem::path& model, size_t vocabulary) {
  std::error_code ignored;  // Opening it as a file reports the cause.
  const Json settings =
      is_directory(model, ignored) ? read_folder_settings(model) : read_gguf_settings(model);
  SamplingOptions options;
  for (const auto& [key, value] : settings.get_ref<const Json::object_t&>()) {
    if (value.is_null()) continue;
    try {
      SamplingOptions changed = options;
      apply(key, value, vocabulary, changed);
      options = std::move(changed);
    } catch (const std::exception& error) {
      log::warn("the model's sampling setting {} is not used: {}", key, error.what());
    }
  }
  if (settings.value("do_sample", Json()) == Json(false)) options.temperature = 0;
  return options;
}

}  // namespace hearth
