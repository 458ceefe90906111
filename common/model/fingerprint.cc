#include "common/model/fingerprint.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/model/tensor_reader.h"

namespace hearth {

std::string compute_fingerprint(const Model& model, ThreadPool& pool, const std::stop_token& stop) {
  constexpr size_t kRowsPerRead = 512;
  const std::vector<const Tensor*> tensors = model.tensors();
  std::vector<std::string> sums(tensors.size());
  pool.run(tensors.size(), [&](size_t i, size_t /*slot*/) {
    Tensor stored = tensors[i]->blocks_by_column() ? tensors[i]->transposed() : *tensors[i];
    stored.load_as = stored.type;
    const TensorReader reader(stored);
    std::vector<std::byte> scratch;
    Digest digest;
    for (size_t row = 0; row < stored.rows; row += kRowsPerRead) {
      if (stop.stop_requested()) fail(ErrorCode::kCancelled, "stopped while reading the model");
      digest.add(reader.read(row, std::min(kRowsPerRead, stored.rows - row), scratch));
    }
    sums[i] = digest.finish();
  });
  Digest whole;
  whole.add(model.structure());
  for (const std::string& sum : sums) whole.add(sum);
  return whole.finish();
}

std::string file_identities(const Model& model) {
  std::set<std::filesystem::path> files;
  for (const Tensor* tensor : model.tensors()) files.insert(tensor->file);
  std::string identities;
  for (const std::filesystem::path& file : files) {
    // No program can set the time of a file's last change. Reading a missing file will say so.
    struct stat status {};
    if (stat(file.c_str(), &status) != 0) continue;
    identities +=
        fmt::format(" {} {}.{}", status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return identities;
}

}  // namespace hearth
