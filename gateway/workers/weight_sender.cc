#include "gateway/workers/weight_sender.h"

#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "hearth/v1/cpu_worker.pb.h"

namespace hearth {
namespace {

constexpr size_t kChunkBytes = size_t{2} << 20;

template <typename Values>
std::string message_bytes(const Values& values) {
  if (values.empty()) return {};
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(values[0])};
}

void write_codes(const NeuronCodes& codes, v1::CodedWeights& message) {
  message.set_codes(message_bytes(codes.codes));
  message.set_scales(message_bytes(codes.scales));
  message.set_minimums(message_bytes(codes.minimums));
  message.mutable_scale_rows()->Assign(codes.scale_rows.begin(), codes.scale_rows.end());
  message.set_columns_per_scale(codes.columns_per_scale);
}

const FfnSpec& ffn_of(const ColdLoad::Layer& layer, size_t expert) {
  if (layer.experts.empty() && expert == 0) return layer.ffn;
  if (expert >= layer.experts.size()) bad_input("it has {} experts there", layer.experts.size());
  return layer.experts[expert];
}

}  // namespace

size_t WeightSender::rows_left(const v1::Fetch& fetch) const {
  try {
    if (fetch.layer() >= load_.layers.size()) bad_input("there are {} layers", load_.layers.size());
    if (!v1::Fetch::Format_IsValid(fetch.format())) {
      bad_input("there is no format {}", static_cast<int>(fetch.format()));
    }
    const ColdLoad::Layer& layer = load_.layers[fetch.layer()];
    const auto part = static_cast<NeuronPart>(fetch.part());
    const Tensor& tensor = tensor_of(ffn_of(layer, fetch.expert()), part);
    const bool by_neuron =
        fetch.format() != v1::Fetch::FORMAT_BLOCKS || has_blocks_by_neuron(layer.ffn, part);
    const size_t rows = by_neuron ? layer.neurons.size() : tensor.rows;
    if (fetch.first() >= rows) bad_input("there are {} rows", rows);
    return rows - fetch.first();
  } catch (const Error& error) {
    fail(ErrorCode::kUnavailable, "the {} asked for row {} of part {} of layer {}, but {}", worker_,
         fetch.first(), static_cast<int>(fetch.part()), fetch.layer(), error.what());
  }
}

void WeightSender::answer(const v1::Fetch& fetch, v1::WeightChunk& chunk) {
  const size_t left = rows_left(fetch);
  const ColdLoad::Layer& layer = load_.layers[fetch.layer()];
  const FfnSpec& ffn = ffn_of(layer, fetch.expert());
  if (std::exchange(open_, &ffn) != &ffn) {
    reader_.emplace(ffn, layer.neurons,
                    load_.drop_file_cache ? TensorReader::Cache::kDrop : TensorReader::Cache::kKeep,
                    progress_);
  }
  const auto part = static_cast<NeuronPart>(fetch.part());
  const WeightType type = tensor_of(ffn, part).load_as;
  const size_t width = ffn.width();
  const auto take = [&](size_t row_bytes) {
    chunk.set_count(std::clamp<size_t>(kChunkBytes / row_bytes, 1, left));
    return chunk.count();
  };
  if (is_bias(part)) {
    chunk.set_floats(message_bytes(reader_->floats(part, fetch.first(), take(sizeof(float)))));
  } else if (fetch.format() == v1::Fetch::FORMAT_BLOCKS) {
    const size_t weights = has_blocks_by_neuron(ffn, part) ? width : ffn.neurons();
    const size_t count = take(info(type).bytes(weights));
    chunk.set_blocks(message_bytes(reader_->blocks(part, fetch.first(), count)));
  } else if (fetch.format() == v1::Fetch::FORMAT_CODES && !is_float(type)) {
    // At worst, each weight has a scale and a minimum of its own.
    const size_t count = take(width * (1 + 2 * sizeof(float)) + sizeof(uint32_t));
    write_codes(reader_->codes(part, fetch.first(), count), *chunk.mutable_coded());
  } else {
    const size_t count = take(width * sizeof(float));
    chunk.set_floats(message_bytes(reader_->floats(part, fetch.first(), count)));
  }
}

}  // namespace hearth
