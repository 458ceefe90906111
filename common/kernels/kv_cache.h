#pragma once

#include <cstddef>
#include <cstdint>

#include "common/base/arithmetic.h"
#include "common/kernels/layout.h"
#include "common/model/layer.h"

// What the KV cache holds, and its sizes, which are the same on every device.
namespace hearth {

// Both saturate at F16's largest value, and round each position on its own.
enum class KvType : uint32_t {
  kF16,
  // Codes in [-127, 127]. A value has one float scale. A key has one for each kGroup components,
  // since a few of them are often far larger than the rest. A NaN makes its scale NaN.
  kQ8,
};

// One KV head's part of a page: its keys, its values, and with kQ8 the keys' scales, as
// [key_groups][kPageTokens], and the values', as [kPageTokens]. The order within the keys and
// within the values is the device's.
struct KvLayout {
  KvType type = KvType::kF16;
  size_t width = 0;  // The head's.

  constexpr bool scaled() const { return type == KvType::kQ8; }
  constexpr size_t element_bytes() const { return scaled() ? 1 : 2; }
  constexpr size_t key_groups() const { return ceil_div(width, kGroup); }
  // For 16-byte loads.
  constexpr size_t padded_width() const { return round_up(width, 16 / element_bytes()); }
  // Of one position.
  constexpr size_t scale_bytes() const { return scaled() ? (key_groups() + 1) * sizeof(float) : 0; }

  // In bytes from the keys.
  constexpr size_t values_at() const { return kPageTokens * padded_width() * element_bytes(); }
  constexpr size_t key_scales_at() const { return 2 * values_at(); }
  constexpr size_t value_scales_at() const { return bytes() - kPageTokens * sizeof(float); }
  constexpr size_t bytes() const { return key_scales_at() + kPageTokens * scale_bytes(); }
};

// Of one layer.
inline size_t kv_page_bytes(const AttentionShape& shape, KvType type) {
  return shape.kv_heads * KvLayout{type, shape.head_width}.bytes();
}

inline size_t kv_token_bytes(const AttentionShape& shape, KvType type) {
  return kv_page_bytes(shape, type) / kPageTokens;
}

}  // namespace hearth
