#pragma once

#include <string>

#include "common/base/thread_pool.h"
#include "common/model/model.h"

namespace hearth {

// A SHA-256 that covers the model's structure and every byte of its weights as they are stored, so
// a fine-tune has another one, and a copy, a renamed file or --quant has the same. Reads them all.
std::string compute_fingerprint(const Model& model, ThreadPool& pool);

}  // namespace hearth
