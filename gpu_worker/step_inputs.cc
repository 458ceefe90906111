#include "gpu_worker/step_inputs.h"

#include <cmath>

#include "common/kernels/elements.h"

namespace hearth {
namespace {

void check_index(const char* what, size_t index, size_t limit) {
  if (index >= limit) {
    fail(ErrorCode::kInternal, "a step has {} {}, which is not below {}", what, index, limit);
  }
}

}  // namespace

StepInputs::StepInputs(const Model& model, const LinkShape& shape, const RowMatrix& embedding,
                       const RowMatrix& positions)
    : embedding_(embedding),
      positions_(positions),
      position_row_(positions.columns),
      kv_pages_(shape.kv_pages) {
  // Rounded to float where transformers rounds, so that far positions turn by the same angle.
  const size_t head_width = model.layers[0].attention.shape.head_width;
  for (size_t i = 0; i < head_width; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_width);
    frequencies_.push_back(model.rope_base > 0 ? 1 / std::pow(model.rope_base, exponent) : 0);
  }
}

void StepInputs::embed(const StepToken& token, std::span<float> out) {
  check_index("token id", static_cast<uint32_t>(token.id), embedding_.rows);
  decode_row(embedding_, token.id, out);
  if (positions_.rows == 0) return;
  check_index("position", token.position, positions_.rows);
  decode_row(positions_, token.position, position_row_);
  for (size_t i = 0; i < out.size(); ++i) out[i] += position_row_[i];
}

void StepInputs::read(const GpuChannel& channel) {
  const StepHeader header = channel.header;
  check_index("last token", header.tokens - size_t{1}, channel.tokens.size());
  check_index("output count", header.outputs, channel.outputs.size() + 1);
  check_index("page count", header.pages, channel.pages.size() + 1);
  pages.assign(channel.pages.begin(), channel.pages.begin() + header.pages);
  outputs.assign(channel.outputs.begin(), channel.outputs.begin() + header.outputs);
  for (const uint32_t page : pages) check_index("KV page", page, kv_pages_);
  for (const uint32_t token : outputs) check_index("output token", token, header.tokens);

  const size_t width = embedding_.columns;
  embeddings.resize(header.tokens * width);
  rotations.clear();
  places.clear();
  sparse.clear();
  for (const StepToken token : channel.tokens.first(header.tokens)) {
    check_index("page entry", token.page_list + token.position / kPageTokens, pages.size());
    embed(token, std::span(embeddings).subspan(places.size() * width, width));
    for (const float frequency : frequencies_) {
      const float angle = static_cast<float>(token.position) * frequency;
      rotations.insert(rotations.end(), {std::cos(angle), std::sin(angle)});
    }
    places.push_back({token.position, token.page_list});
    sparse.push_back(token.sparse);
  }
}

size_t StepInputs::context_tokens() const {
  size_t total = 0;
  for (size_t i = 0; i < places.size(); ++i) {
    const bool ends_sequence =
        i + 1 == places.size() || places[i + 1].page_list != places[i].page_list;
    if (ends_sequence) total += places[i].position + 1;
  }
  return total;
}

}  // namespace hearth
