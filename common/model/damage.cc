#include "common/model/damage.h"

#include <algorithm>
#include <map>
#include <vector>

#include "common/base/error.h"

// Sound models hold zeros too: whole matrices and biases, rows or columns of padding, and pruned
// weights. What gives a cut away is that its zeros start at a byte that means nothing to the model,
// or cover something that no model can do without.
namespace hearth {
namespace {

constexpr uint64_t kPageBytes = 4096;

// How many of the bytes before `end` are zero, counting back no further than `start`.
uint64_t count_last_zeros(const File& file, uint64_t start, uint64_t end) {
  constexpr uint64_t kLargestRead = 1 << 20;
  std::vector<std::byte> piece;
  for (uint64_t at = end, size = 64; at > start; size = std::min(2 * size, kLargestRead)) {
    piece.resize(std::min(size, at - start));
    at -= piece.size();
    file.read(at, piece);
    const auto last =
        std::find_if(piece.rbegin(), piece.rend(), [](std::byte b) { return b != std::byte{0}; });
    if (last != piece.rend()) return end - at - (piece.rend() - last);
  }
  return end - start;
}

uint64_t longest_zeros(const File& file, uint64_t start, uint64_t end) {
  std::vector<std::byte> bytes(end - start);
  file.read(start, bytes);
  uint64_t longest = 0;
  uint64_t run = 0;
  for (const std::byte byte : bytes) {
    run = byte == std::byte{0} ? run + 1 : 0;
    longest = std::max(longest, run);
  }
  return longest;
}

// What else is known of the zeros that end a tensor.
enum class Zeros { kInsideTheFile, kEndTheFile, kEndTheFileWithAMatrix };

// Whether the zeros that follow the first `written` bytes of a tensor are unlike the rest of it.
bool breaks_off(const File& file, const Tensor& tensor, uint64_t written, Zeros zeros) {
  const uint64_t row_bytes = tensor.row_bytes();
  const uint64_t zero_rows = (tensor.bytes() - written) / row_bytes;
  const uint64_t rest_of_row = (tensor.bytes() - written) % row_bytes;
  if (zeros == Zeros::kInsideTheFile && zero_rows * row_bytes < kPageBytes) return false;
  const uint64_t sample = std::min(written, std::max(4 * row_bytes, 16 * kPageBytes));
  const uint64_t end = tensor.offset + written;
  const uint64_t usual = longest_zeros(file, end - sample, end);
  constexpr uint64_t kLongRun = 32;
  if (sample < kLongRun || 8 * usual > sample) return false;
  if (rest_of_row > 2 * usual + sizeof(float)) return true;
  // They start with a row, and so may be padding. The most in a published vocabulary is under 1000.
  constexpr uint64_t kMaxPadding = 2048;
  if (zeros == Zeros::kInsideTheFile || usual >= kLongRun || zero_rows == 0) return false;
  return zeros == Zeros::kEndTheFileWithAMatrix ||
         zero_rows > std::min<uint64_t>(tensor.rows / 2, kMaxPadding);
}

bool may_be_all_zeros(const Model& model, const Tensor& tensor) {
  // A norm's gain is stored as zeros only where 1 is added to it.
  if (tensor.rows == 1) return model.output_norm.gain_offset != 0;
  return tensor.name != model.embedding.name && tensor.name != model.output_head().name;
}

// `tensors` are those of one file, the last first.
void check_file(const Model& model, std::span<const Tensor* const> tensors) {
  const File file(tensors[0]->file);
  if (file.stamp() != tensors[0]->stamp) return;  // The load will refuse it for that.
  // Tensors that the model does not use may follow.
  const uint64_t rest =
      std::min(file.size() - tensors[0]->offset - tensors[0]->bytes(), kPageBytes);
  const bool ends_in_zeros = count_last_zeros(file, file.size() - rest, file.size()) == rest;
  Zeros zeros = ends_in_zeros ? Zeros::kEndTheFile : Zeros::kInsideTheFile;
  for (const Tensor* tensor : tensors) {
    const uint64_t end = tensor->offset + tensor->bytes();
    const uint64_t written = tensor->bytes() - count_last_zeros(file, tensor->offset, end);
    const bool at_end = zeros != Zeros::kInsideTheFile;
    const bool is_cut =
        written == 0 ? at_end && !may_be_all_zeros(model, *tensor)
                     : written < tensor->bytes() && breaks_off(file, *tensor, written, zeros);
    if (is_cut && !tensor->name.ends_with("bias")) {
      bad_input(
          "{} is incomplete: it {} in place of {}, as a download that was cut short does; download "
          "it again",
          file.path().string(), at_end ? "ends in zeros" : "holds zeros", tensor->name);
    }
    if (written > 0) {
      zeros = Zeros::kInsideTheFile;
    } else if (at_end && tensor->rows > 1) {
      zeros = Zeros::kEndTheFileWithAMatrix;
    }
  }
}

}  // namespace

void check_downloads(const Model& model) {
  std::map<std::filesystem::path, std::vector<const Tensor*>> by_file;
  for (const Tensor& tensor : model.stored) {
    if (!tensor.file.empty()) by_file[tensor.file].push_back(&tensor);
  }
  for (auto& [path, tensors] : by_file) {
    std::ranges::sort(tensors, std::greater(), &Tensor::offset);
    check_file(model, tensors);
  }
}

void check_weights(const FfnSpec& ffn, TensorReader::Cache cache) {
  constexpr size_t kRowsPerRead = 128;
  std::vector<std::byte> scratch;
  for (const Tensor* matrix : {&ffn.gate, &ffn.up, &ffn.down}) {
    if (matrix->file.empty()) continue;
    Tensor stored = matrix->lies_by_column() ? matrix->transposed() : *matrix;
    stored.load_as = stored.type;
    const TensorReader reader(stored, cache);
    for (size_t row = 0; row < stored.rows; row += kRowsPerRead) {
      reader.read(row, std::min(kRowsPerRead, stored.rows - row), scratch);
    }
  }
}

}  // namespace hearth
