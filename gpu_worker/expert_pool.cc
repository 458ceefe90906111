#include "gpu_worker/expert_pool.h"

namespace hearth {

static_assert(Expert::kAlignment == ExpertPlace::kUnit);

ExpertPool::ExpertPool(const Model& model, size_t first_layer, size_t bytes, Device& device,
                       WeightLoader& loader, const SharedMemory& memory, const GpuChannel& channel)
    : model_(model),
      first_layer_(first_layer),
      bytes_(bytes),
      memory_(memory),
      channel_(channel),
      address_(bytes > 0 ? device.reserve(bytes) : nullptr) {
  read_places();
  std::vector<const FfnSpec*> experts;
  std::vector<std::byte*> targets;
  for (const auto& [layer, spec] : expert_layers(model)) {
    for (size_t i = 0; i < spec.experts.size(); ++i) {
      const ExpertPlace place = places_[layer * spec.experts.size() + i];
      if (!place.hot()) continue;
      experts.push_back(&spec.experts[i]);
      targets.push_back(address_ + place.offset());
    }
  }
  loader.pack_experts(
      experts, [&](size_t i, std::span<const std::byte> block) { device.fill(block, targets[i]); });
  if (!channel.swaps.empty()) uploader_.emplace(device);
}

void ExpertPool::check_range(uint64_t offset, uint64_t bytes) const {
  if (offset < borrowed_bytes_ || offset > bytes_ || bytes > bytes_ - offset)
    fail(ErrorCode::kInternal, "an expert lies outside the pool");
}

void ExpertPool::read_places() {
  places_.assign(channel_.expert_places.begin(), channel_.expert_places.end());
  for (const auto& [layer, spec] : expert_layers(model_)) {
    const size_t count = spec.experts.size();
    const size_t bytes =
        layer >= first_layer_ ? Expert::shape_of(spec.experts[0]).bytes() : SIZE_MAX;
    for (const ExpertPlace place : std::span(places_).subspan(layer * count, count)) {
      if (place.hot()) check_range(place.offset(), bytes);
    }
  }
}

void ExpertPool::begin_long_step(size_t bytes) {
  borrowed_bytes_ = bytes;
  check_range(bytes, 0);
  read_places();
  if (uploader_) uploader_->drain();
}

void ExpertPool::begin_step() {
  borrowed_bytes_ = 0;
  read_places();
  if (!uploader_) return;
  uploader_->check();
  for (const ExpertSwap swap :
       channel_.swaps.first(std::min<size_t>(channel_.header.swaps, channel_.swaps.size()))) {
    check_range(swap.target, swap.bytes);
    uploader_->add({&memory_.at<Fence>(swap.lent), memory_.array<std::byte>(swap.block, swap.bytes),
                    address_ + swap.target, &memory_.at<Fence>(swap.landed)});
  }
}

}  // namespace hearth
