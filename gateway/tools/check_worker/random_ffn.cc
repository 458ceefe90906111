#include "gateway/tools/check_worker/random_ffn.h"

#include <fcntl.h>

#include "common/base/error.h"
#include "common/model/tensor_reader.h"

namespace hearth::check {
namespace {

class WeightFile {
 public:
  WeightFile(std::filesystem::path path, uint32_t seed)
      : path_(std::move(path)),
        descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644)),
        next_seed_(uint64_t{seed} << 2) {
    if (!descriptor_.valid()) fail_errno(ErrorCode::kUnavailable, "cannot write " + path_.string());
    append(std::vector<std::byte>(32));  // So that no tensor starts the file, or a page.
  }

  Tensor add(WeightType type, size_t rows, size_t columns) {
    constexpr size_t kRowsPerWrite = 256;
    Tensor tensor{.file = path_, .offset = size_, .type = type, .rows = rows, .columns = columns};
    const Tensor source{.offset = next_seed_++, .type = type, .rows = rows, .columns = columns};
    const TensorReader reader(source);
    std::vector<std::byte> scratch;
    for (size_t row = 0; row < rows; row += kRowsPerWrite) {
      append(reader.read(row, std::min(kRowsPerWrite, rows - row), scratch));
    }
    return tensor;
  }

 private:
  void append(std::span<const std::byte> bytes) {
    write_all(descriptor_.get(), {reinterpret_cast<const char*>(bytes.data()), bytes.size()},
              path_.string() + " (set TMPDIR)");
    size_ += bytes.size();
  }

  std::filesystem::path path_;
  Descriptor descriptor_;
  uint64_t next_seed_;
  uint64_t size_ = 0;
};

}  // namespace

FfnSpec write_random_ffn(const std::filesystem::path& path, const FfnRecipe& recipe, size_t width,
                         size_t neurons, uint32_t seed) {
  FfnSpec ffn{.activation = recipe.activation};
  {
    WeightFile file(path, seed);
    const auto matrix = [&](WeightType type, size_t rows, size_t columns, bool by_column) {
      Tensor tensor =
          by_column ? file.add(type, columns, rows).transposed() : file.add(type, rows, columns);
      tensor.load_as = recipe.load_as.value_or(type);
      return tensor;
    };
    const bool all_by_column = recipe.by_column == FfnRecipe::ByColumn::kAll;
    if (recipe.gated) ffn.gate = matrix(recipe.type, neurons, width, all_by_column);
    ffn.up = matrix(recipe.type, neurons, width, all_by_column);
    ffn.down = matrix(recipe.down_type.value_or(recipe.type), width, neurons,
                      recipe.by_column != FfnRecipe::ByColumn::kNone);
    if (recipe.biased && recipe.gated) {
      ffn.gate_bias = file.add(WeightType::kF32, 1, neurons).as_column();
      ffn.up_bias = file.add(WeightType::kF32, 1, neurons).as_column();
    } else if (recipe.biased) {
      ffn.up_bias = file.add(is_float(recipe.type) ? recipe.type : WeightType::kF32, 1, neurons);
    }
  }
  const FileStamp stamp = File(path).stamp();
  for (Tensor* tensor : {&ffn.gate, &ffn.up, &ffn.down, &ffn.up_bias, &ffn.gate_bias})
    tensor->stamp = stamp;
  return ffn;
}

}  // namespace hearth::check
