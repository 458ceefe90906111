#pragma once

#include <cstdint>
#include <span>

#include "common/link/layout.h"
#include "common/model/profile.h"

// Between our types and the worker protocol's. Reading a message checks it.
namespace hearth {

namespace v1 {
class FfnLayer;
class SharedMemoryLayout;
class Tensor;
class Thresholding;
}  // namespace v1

// The items of a repeated field of numbers.
template <typename Field>
std::span<const typename Field::value_type> items(const Field& field) {
  return {field.data(), static_cast<size_t>(field.size())};
}

// An absent tensor is an empty message.
void write_message(const Tensor& tensor, v1::Tensor& message);
Tensor read_message(const v1::Tensor& message);

void write_message(const Thresholding& thresholding, v1::Thresholding& message);
Thresholding read_message(const v1::Thresholding& message);

// Without down_bias, which the GPU worker adds.
void write_message(const FfnSpec& ffn, std::span<const uint32_t> neurons, v1::FfnLayer& message);
FfnSpec read_message(const v1::FfnLayer& message);

// For a layer of experts, which share their activation. `numbers` has one for each.
void write_message(std::span<const FfnSpec> experts, std::span<const uint32_t> numbers,
                   v1::FfnLayer& message);
std::vector<FfnSpec> read_experts(const v1::FfnLayer& message);

void write_message(const ColdLayout& layout, v1::SharedMemoryLayout& message);
ColdLayout read_message(const v1::SharedMemoryLayout& message);

}  // namespace hearth
