#pragma once

#include <stop_token>
#include <string>

#include "common/base/thread_pool.h"
#include "common/model/model.h"

namespace hearth {

// A SHA-256 that covers the model's structure and every byte of its weights as they are stored, so
// a fine-tune has another one, and a copy, a renamed file or --quant has the same. Reads them all.
std::string compute_fingerprint(const Model& model, ThreadPool& pool,
                                const std::stop_token& stop = {});

// Differs once a file of the model has been replaced or written to, even if its size and time were
// put back. It may also differ for the same bytes, as after a chmod, a copy or a remount.
std::string file_identities(const Model& model);

}  // namespace hearth
