#include "gateway/workers/options.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/resources.h"

namespace hearth {

size_t WorkerOptions::thread_count() const {
  return threads > 0 ? threads : default_thread_count(allowed_cpus());
}

size_t WorkerOptions::context_for(const Model& model) const {
  constexpr size_t kDefaultContext = 4096;
  if (model.positions.present() && context > model.context_limit) {
    bad_input("a context of {} is too long: this model has learned only {} positions", context,
              model.context_limit);
  }
  return context > 0 ? context : std::min(kDefaultContext, model.context_limit);
}

}  // namespace hearth
