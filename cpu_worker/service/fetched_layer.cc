#include "cpu_worker/service/fetched_layer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "hearth/v1/cpu_worker.pb.h"

namespace hearth {

bool can_read(const FfnSpec& ffn) {
  const auto is_here = [](const Tensor* tensor) {
    try {
      if (const auto& apart = tensor->exponents; apart && File(apart->file).stamp() != apart->stamp)
        return false;
      return tensor->file.empty() || File(tensor->file).stamp() == tensor->stamp;
    } catch (const Error&) {
      return false;
    }
  };
  return std::ranges::all_of(
      std::array{&ffn.gate, &ffn.up, &ffn.down, &ffn.up_bias, &ffn.gate_bias}, is_here);
}

FetchedLayer::FetchedLayer(std::span<const FfnSpec> remote, uint32_t layer,
                           std::span<const uint32_t> neurons, const Fetcher& fetcher)
    : file_(memfd_create("hearth-layer", MFD_CLOEXEC)), ffns_(remote.begin(), remote.end()) {
  if (!file_.valid()) fail_errno(ErrorCode::kExhausted, "cannot make room for a layer");
  const std::filesystem::path path = fmt::format("/proc/self/fd/{}", file_.get());
  std::vector<Tensor*> tensors;
  uint64_t bytes = 0;
  for (FfnSpec& ffn : ffns_) {
    ffn.up_bias.load_as = ffn.gate_bias.load_as = WeightType::kF32;
    for (Tensor* tensor : {&ffn.gate, &ffn.up, &ffn.down, &ffn.up_bias, &ffn.gate_bias}) {
      const bool by_column = tensor == &ffn.down && tensor->blocks_by_column();
      *tensor = {.file = path,
                 .offset = bytes,
                 .type = tensor->load_as,
                 .rows = tensor->rows,
                 .columns = tensor->columns,
                 .column_stride = by_column ? tensor->rows : 0};
      bytes += tensor->bytes();
      tensors.push_back(tensor);
    }
  }
  if (ftruncate(file_.get(), static_cast<off_t>(bytes)) != 0) {
    fail_errno(ErrorCode::kExhausted, "cannot make room for a layer");
  }
  for (size_t i = 0; i < ffns_.size(); ++i) {
    if (ffns_[i].gated()) fetch_part(i, NeuronPart::kGate, layer, neurons, fetcher);
    fetch_part(i, NeuronPart::kUp, layer, neurons, fetcher);
    fetch_part(i, NeuronPart::kDown, layer, neurons, fetcher);
    if (ffns_[i].up_bias.present()) fetch_part(i, NeuronPart::kUpBias, layer, neurons, fetcher);
    if (ffns_[i].gate_bias.present()) fetch_part(i, NeuronPart::kGateBias, layer, neurons, fetcher);
  }
  const FileStamp stamp = File(path).stamp();
  for (Tensor* tensor : tensors) tensor->stamp = stamp;
}

void FetchedLayer::fetch_part(size_t position, NeuronPart part, uint32_t layer,
                              std::span<const uint32_t> neurons, const Fetcher& fetcher) const {
  if (neurons.empty()) return;
  const FfnSpec& ffn = ffns_[position];
  const Tensor& tensor = tensor_of(ffn, part);
  const bool by_neuron = has_blocks_by_neuron(ffn, part);
  const size_t rows = by_neuron ? neurons.size() : tensor.rows;
  const size_t row_bytes = tensor.bytes() / (by_neuron ? ffn.neurons() : tensor.rows);
  v1::Fetch fetch;
  fetch.set_layer(layer);
  fetch.set_expert(position);
  fetch.set_part(static_cast<v1::Fetch::Part>(part));
  fetch.set_format(v1::Fetch::FORMAT_BLOCKS);
  v1::WeightChunk chunk;
  for (size_t first = 0; first < rows; first += chunk.count()) {
    fetch.set_first(first);
    fetcher(fetch, chunk);
    const std::string_view data = is_bias(part) ? chunk.floats() : chunk.blocks();
    if (chunk.count() == 0 || chunk.count() > rows - first ||
        data.size() != chunk.count() * row_bytes) {
      bad_input("a chunk of {} rows in {} bytes is not valid", chunk.count(), data.size());
    }
    const auto row = [&](size_t i) { return by_neuron ? neurons[first + i] : first + i; };
    for (size_t i = 0, run = 0; i < chunk.count(); i += run) {
      for (run = 1; i + run < chunk.count() && row(i + run) == row(i) + run;) ++run;
      lseek(file_.get(), static_cast<off_t>(tensor.offset + row(i) * row_bytes), SEEK_SET);
      write_all(file_.get(), data.substr(i * row_bytes, run * row_bytes), "a layer's weights");
    }
  }
}

}  // namespace hearth
