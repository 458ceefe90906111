#include "gateway/workers/weight_guard.h"

#include <sys/resource.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/base/log.h"
#include "common/model/fingerprint.h"
#include "gateway/plan/profile_store.h"

namespace hearth {

WeightGuard::WeightGuard(const Model& model, std::string identities, bool reloads)
    : model_(model), identities_(std::move(identities)) {
  if (file_identities(model_) != identities_) refuse();
  if (!reloads || identities_.empty()) return;
  constexpr size_t kSmallModelBytes = size_t{64} << 20;
  if (model_.loaded_bytes() <= kSmallModelBytes) {
    take_fingerprint({});
    return;
  }
  reader_ = std::jthread([this](const std::stop_token& stop) {
    constexpr int kLowestPriority = 19;
    setpriority(PRIO_PROCESS, gettid(), kLowestPriority);
    take_fingerprint(stop);
  });
}

void WeightGuard::take_fingerprint(const std::stop_token& stop) {
  try {
    std::string fingerprint = find_fingerprint(model_, 1, stop);
    if (file_identities(model_) == identities_) fingerprint_ = std::move(fingerprint);
  } catch (const std::exception& error) {
    log::debug("the model has no fingerprint: {}", error.what());
  }
}

void WeightGuard::reload(FunctionRef<void()> load, size_t threads, const std::stop_token& stop) {
  const std::string present = file_identities(model_);
  if (present != identities_) {
    reader_ = {};
    if (fingerprint_.empty() || find_fingerprint(model_, threads, stop) != fingerprint_) refuse();
    identities_ = present;
  }
  load();
  if (file_identities(model_) != present) refuse();
}

void WeightGuard::refuse() const {
  const std::filesystem::path& file = model_.embedding.file;
  bad_input(
      "{}, or another file of its model, changed after it was opened; start again to load the new "
      "version",
      file.string());
}

}  // namespace hearth
