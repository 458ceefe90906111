#include "common/model/safetensors.h"

#include <optional>

#include "common/base/error.h"
#include "common/base/json.h"

namespace hearth {
namespace {

std::string read_safetensors_header(const File& file) {
  constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes) {
    bad_input("{} is not a safetensors file (a Git LFS pointer or a web page?); download it again",
              file.path().string());
  }
  if (length > file.size() - sizeof(length)) {
    bad_input("{} is truncated: its header claims more than the file's {} bytes; download it again",
              file.path().string(), file.size());
  }
  std::string header(length, '\0');
  file.read(sizeof(length), std::as_writable_bytes(std::span(header)));
  if (header.empty() || header.back() == '\0') {
    bad_input("{} has zeros for a header, as an unfinished download does; download it again",
              file.path().string());
  }
  return header;
}

const WeightTypeInfo* float_type_named(std::string_view name) {
  for (const WeightType type : {WeightType::kF32, WeightType::kF16, WeightType::kBF16}) {
    if (info(type).name == name) return &info(type);
  }
  return nullptr;
}

std::vector<uint64_t> exact_sizes(const Json& list) {
  std::vector<uint64_t> sizes;
  for (const Json& size : list.get_ref<const Json::array_t&>()) sizes.push_back(exact_size(size));
  return sizes;
}

// Nothing if the entry contradicts itself.
std::optional<TensorEntry> parse_entry(const Json& value, uint64_t data_start) {
  const std::vector<uint64_t> range = exact_sizes(value.at("data_offsets"));
  if (range.size() != 2) return std::nullopt;
  TensorEntry entry{.offset = data_start + range[0],
                    .type_name = value.at("dtype").get<std::string>(),
                    .shape = exact_sizes(value.at("shape"))};
  entry.type = float_type_named(entry.type_name);
  if (range[0] > range[1] || range[1] > uint64_t{1} << 62) return std::nullopt;
  if (entry.type == nullptr) return entry;
  uint64_t bytes = entry.type->block_bytes;
  for (const uint64_t extent : entry.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return std::nullopt;
  }
  return bytes == range[1] - range[0] ? std::optional(entry) : std::nullopt;
}

}  // namespace

TensorTable read_safetensors(const std::filesystem::path& path) {
  const File file(path);
  const std::string text = read_safetensors_header(file);
  const Json header = parse_json_object(text, "the header of " + path.string());
  TensorTable table{.file = path, .stamp = file.stamp()};
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    std::optional<TensorEntry> entry;
    try {
      entry = parse_entry(item.value(), sizeof(uint64_t) + text.size());
    } catch (const Json::exception&) {
      entry.reset();
    }
    if (!entry) {
      bad_input("{} is damaged: the entry for '{:.80}' is invalid", path.string(), item.key());
    }
    table.entries.emplace(item.key(), std::move(*entry));
  }
  return table;
}

}  // namespace hearth
