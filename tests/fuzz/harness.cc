#include "tests/fuzz/harness.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "common/base/error.h"
#include "common/base/file.h"
#include "common/model/damage.h"
#include "common/model/model.h"
#include "common/model/tensor_reader.h"

namespace hearth {

int try_input(const uint8_t* data, size_t size, ReadInput read) {
  const TemporaryFolder folder;
  try {
    read({reinterpret_cast<const char*>(data), size}, folder.path());
    fmt::print("accepted\n");
  } catch (const Error& error) {
    require_property(error.code() == ErrorCode::kBadInput, error.what());
    fmt::print("refused: {}\n", error.what());
  }
  return 0;
}

void require_property(bool holds, std::string_view property) {
  if (holds) return;
  fmt::print(stderr, "fault: {}\n", property);
  std::abort();
}

void write_input(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  require_property((file << bytes).flush().good(), "the temporary folder takes a file");
}

std::string_view write_input_files(const std::filesystem::path& folder, std::string_view input) {
  constexpr std::string_view kHeading = "\n==> ";
  const auto take_until = [&input](std::string_view end) {
    const std::string_view part = input.substr(0, input.find(end));
    input.remove_prefix(std::min(input.size(), part.size() + end.size()));
    return part;
  };
  const std::string_view start = take_until(kHeading);
  while (!input.empty()) {
    const std::string_view name = take_until("\n");
    const std::string_view content = take_until(kHeading);
    const bool plain = !name.empty() && name.size() < 64 && name[0] != '.' &&
                       std::ranges::all_of(name, [](char c) { return c > ' ' && c != '/'; });
    if (plain) write_input(folder / name, content);
  }
  return start;
}

void read_some_rows(const Model& model) {
  std::vector<std::byte> scratch;
  try {
    for (const Tensor* tensor : model.tensors()) {
      Tensor stored = tensor->blocks_by_column() ? tensor->transposed() : *tensor;
      stored.name.clear();  // Its rows must be there, whatever numbers they hold.
      const TensorReader reader(stored);
      for (const size_t row : {size_t{0}, stored.rows - 1}) {
        require_property(reader.read(row, 1, scratch).size() == reader.row_bytes(),
                         "a row has its type's size");
      }
    }
    for (const Rope& rope : model.ropes) {
      require_property(rope.frequencies(model.context_limit).size() == rope.width / 2,
                       "each pair that turns has a frequency");
    }
  } catch (const Error& error) {
    require_property(false, error.what());
  }
  check_downloads(model);
  check_weights(
      model.has_experts() ? expert_layers(model).back().spec.experts.back() : largest_ffn(model),
      TensorReader::Cache::kKeep);
}

}  // namespace hearth
