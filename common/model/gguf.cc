#include "common/model/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "common/base/arithmetic.h"

namespace hearth {
namespace {

static_assert(std::endian::native == std::endian::little);

// Reads a header front to back, and checks each claimed size against the file before using it.
class HeaderReader {
 public:
  HeaderReader(std::string name, uint64_t size, ReadBytes read)
      : name_(std::move(name)), size_(size), read_(read) {}

  uint64_t position() const { return position_; }
  const std::string& name() const { return name_; }

  void require(uint64_t count, size_t bytes_each) const {
    // Real headers are under 20 MB. The cap keeps a damaged count in a large file from taking
    // all of RAM.
    constexpr uint64_t kMaxHeaderBytes = uint64_t{256} << 20;
    if (count > (size_ - position_) / bytes_each) {
      bad_input("{} is truncated or damaged: its header claims more than the file's {} bytes",
                name(), size_);
    }
    if (position_ + count * bytes_each > kMaxHeaderBytes) {
      bad_input("{} is damaged: its header claims over {} bytes", name(), kMaxHeaderBytes);
    }
  }

  std::string_view peek(uint64_t count) {
    require(count, 1);
    if (position_ + count > window_start_ + window_.size()) {
      window_start_ = position_;
      window_.resize(std::min(std::max<uint64_t>(count, 1 << 20), size_ - position_));
      read_(position_, std::as_writable_bytes(std::span(window_)));
    }
    return std::string_view(window_).substr(position_ - window_start_, count);
  }

  std::string_view bytes(uint64_t count) {
    const std::string_view result = peek(count);
    position_ += count;
    return result;
  }

  template <typename T>
  T number() {
    T value{};
    std::memcpy(&value, bytes(sizeof(T)).data(), sizeof(T));
    return value;
  }

  std::string string() { return std::string(bytes(number<uint64_t>())); }

 private:
  std::string name_;
  uint64_t size_;
  ReadBytes read_;
  uint64_t position_ = 0;
  uint64_t window_start_ = 0;
  std::string window_;
};

// clang-format off
enum class ValueType : uint32_t {
  kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64
};
// clang-format on

int64_t read_integer(HeaderReader& reader, ValueType type) {
  switch (type) {
    case ValueType::kBool:
    case ValueType::kU8: return reader.number<uint8_t>();
    case ValueType::kI8: return reader.number<int8_t>();
    case ValueType::kU16: return reader.number<uint16_t>();
    case ValueType::kI16: return reader.number<int16_t>();
    case ValueType::kU32: return reader.number<uint32_t>();
    case ValueType::kI32: return reader.number<int32_t>();
    case ValueType::kI64: return reader.number<int64_t>();
    case ValueType::kU64:
      return std::min<uint64_t>(reader.number<uint64_t>(), std::numeric_limits<int64_t>::max());
    default:
      bad_input("{} is damaged: it has a value of type {} before byte {}", reader.name(),
                static_cast<uint32_t>(type), reader.position());
  }
}

bool is_real(ValueType type) { return type == ValueType::kF32 || type == ValueType::kF64; }

double read_real(HeaderReader& reader, ValueType type) {
  return type == ValueType::kF32 ? reader.number<float>() : reader.number<double>();
}

Gguf::Value read_array(HeaderReader& reader) {
  const auto type = reader.number<ValueType>();
  const auto count = reader.number<uint64_t>();
  reader.require(count, type == ValueType::kString ? sizeof(uint64_t) : 1);
  // Elements widen in memory. The longest real lists, of merges, have under a million.
  if (count > (1 << 24)) bad_input("{} is damaged: a list claims {} items", reader.name(), count);
  const auto collect = [count](auto read_one) -> Gguf::Value {
    std::vector<decltype(read_one())> values;
    while (values.size() < count) values.push_back(read_one());
    return values;
  };
  if (type == ValueType::kString) return collect([&] { return reader.string(); });
  if (is_real(type)) return collect([&] { return read_real(reader, type); });
  return collect([&] { return read_integer(reader, type); });
}

Gguf::Value read_value(HeaderReader& reader) {
  const auto type = reader.number<ValueType>();
  if (type == ValueType::kArray) return read_array(reader);
  if (type == ValueType::kString) return reader.string();
  if (type == ValueType::kBool) return read_integer(reader, type) != 0;
  if (is_real(type)) return read_real(reader, type);
  return read_integer(reader, type);
}

std::string ggml_type_name(uint32_t number) {
  constexpr std::array<std::string_view, 31> kNames = {
      "F32",     "F16",    "Q4_0",    "Q4_1",  "",       "",      "Q5_0",  "Q5_1",
      "Q8_0",    "Q8_1",   "Q2_K",    "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K",  "Q8_K",
      "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS",
      "I8",      "I16",    "I32",     "I64",   "F64",    "IQ1_M", "BF16"};
  const bool named = number < kNames.size() && !kNames[number].empty();
  return named ? std::string(kNames[number]) : std::to_string(number);
}

TensorEntry read_tensor_entry(HeaderReader& reader) {
  constexpr uint32_t kMaxDimensions = 4;
  const auto dimensions = reader.number<uint32_t>();
  if (dimensions > kMaxDimensions) {
    bad_input("{} is damaged: a tensor claims {} dimensions", reader.name(), dimensions);
  }
  TensorEntry entry;
  entry.shape.resize(dimensions);
  for (uint32_t i = dimensions; i > 0; --i) entry.shape[i - 1] = reader.number<uint64_t>();
  const auto type = reader.number<uint32_t>();
  entry.type = find_weight_type(type);
  entry.type_name = ggml_type_name(type);
  // Clamped so that adding the header's size cannot wrap around.
  entry.offset = std::min(reader.number<uint64_t>(), uint64_t{1} << 62);
  return entry;
}

void check_magic(std::string_view start, std::string_view name) {
  if (start.starts_with("GGUF") || start.starts_with("PWRI")) return;
  std::string_view hint = "give a .gguf file, a Hugging Face folder or a hub name";
  if (start.empty()) {
    hint = "it is empty; download it again";
  } else if (start.find_first_not_of('\0') == start.npos) {
    hint = "it starts with zeros, as an unfinished download does; download it again";
  } else if (start.starts_with("version https://git-lfs")) {
    hint = "it is a Git LFS pointer; run `git lfs pull` to get the model";
  } else if (start.starts_with("<!") || start.starts_with("<html")) {
    hint = "it is a web page; download the file itself";
  } else if (start.size() > 9 && start.substr(7, 3) == std::string_view("\0{\"", 3)) {
    hint = "it is a safetensors file; give the folder that holds it and its config.json";
  }
  bad_input("{} is not a GGUF model: {}", name, hint);
}

}  // namespace

Gguf read_gguf(const std::filesystem::path& path) {
  const File file(path);
  Gguf gguf = read_gguf(path, file.size(),
                        [&](uint64_t offset, std::span<std::byte> out) { file.read(offset, out); });
  gguf.tensors.stamp = file.stamp();
  return gguf;
}

Gguf read_gguf(const std::filesystem::path& path, uint64_t size, ReadBytes read) {
  HeaderReader reader(path.string(), size, read);
  check_magic(reader.peek(std::min<uint64_t>(size, 64)), reader.name());
  const bool powerinfer = reader.bytes(4) == "PWRI";
  const auto version = reader.number<uint32_t>();
  if (version != 2 && version != 3) {
    bad_input("{} has GGUF version {}; only little-endian versions 2 and 3 are supported",
              path.string(), version);
  }
  const auto tensor_count = reader.number<uint64_t>();
  const auto key_count = reader.number<uint64_t>();
  reader.require(tensor_count, sizeof(uint64_t));
  reader.require(key_count, sizeof(uint64_t));

  Gguf gguf{.tensors = {.file = path, .stamp = {.size = size}}, .powerinfer = powerinfer};
  for (uint64_t i = 0; i < key_count; ++i) {
    const std::string key = reader.string();
    if (!gguf.metadata.emplace(key, read_value(reader)).second) {
      bad_input("{} is damaged: the key '{:.80}' occurs twice", path.string(), key);
    }
  }
  for (uint64_t i = 0; i < tensor_count; ++i) {
    const std::string name = reader.string();
    if (!gguf.tensors.entries.emplace(name, read_tensor_entry(reader)).second) {
      bad_input("{} is damaged: the tensor '{:.80}' occurs twice", path.string(), name);
    }
  }
  const auto alignment = gguf.get_or<int64_t>("general.alignment", 32);
  if (alignment <= 0 || alignment > (1 << 30)) {
    bad_input("{} is damaged: its alignment is {}", path.string(), alignment);
  }
  const uint64_t data_start = round_up(reader.position(), alignment);
  for (auto& [name, entry] : gguf.tensors.entries) entry.offset += data_start;
  return gguf;
}

}  // namespace hearth
