#pragma once

#include <stop_token>
#include <string>
#include <thread>

#include "common/base/function_ref.h"
#include "common/model/model.h"

namespace hearth {

// Makes sure that every load of a model gets the weights that its first load got, even from files
// whose size and time have not changed. Borrows the model. Not thread-safe.
class WeightGuard {
 public:
  // For after the first load. `identities` are file_identities() from before it, and it is bad
  // input if they have changed since. With `reloads`, it takes the fingerprint, and for all but a
  // small model in the background.
  WeightGuard(const Model& model, std::string identities, bool reloads);

  // Calls `load`. It is bad input if the files hold other weights by now, or change meanwhile.
  void reload(FunctionRef<void()> load, size_t threads, const std::stop_token& stop);

 private:
  void take_fingerprint(const std::stop_token& stop);
  [[noreturn]] void refuse() const;

  const Model& model_;
  std::string identities_;   // Of files that are known to hold the weights.
  std::string fingerprint_;  // Empty unless it was taken before they changed.
  std::jthread reader_;      // Only while it is joined may the two above be written elsewhere.
};

}  // namespace hearth
