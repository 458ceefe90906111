#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

#include "gateway/engine/sampler.h"

// The sampling options of a request that names none.
namespace hearth {

// What the command line says. A plain value.
struct SamplingFlags {
  std::optional<float> temperature, top_p, min_p;
  std::optional<size_t> top_k;
  std::optional<float> repetition_penalty, presence_penalty, frequency_penalty;

  // `options`, but for what the flags replace.
  SamplingOptions over(SamplingOptions options) const;
};

// Hearth's defaults, but for what the model's GGUF file or folder recommends. A setting that cannot
// be followed gets a warning. `vocabulary` is the number of logits.
SamplingOptions read_model_sampling(const std::filesystem::path& model, size_t vocabulary);

}  // namespace hearth
