#pragma once

#include <optional>

#include "common/model/neuron_reader.h"
#include "gateway/plan/cold_load.h"

namespace hearth {

namespace v1 {
class Fetch;
class WeightChunk;
}  // namespace v1

// Answers a worker that fetches its weights. Beside a chunk it holds at most one matrix, in the
// type that it is loaded as. Borrows its arguments. Not thread-safe.
class WeightSender {
 public:
  // `worker` is its name, for errors.
  WeightSender(const ColdLoad& load, std::string_view worker, FunctionRef<void()> progress)
      : load_(load), worker_(worker), progress_(progress) {}

  // Throws kUnavailable if it asks for what is not there, and bad input if the file is at fault.
  void answer(const v1::Fetch& fetch, v1::WeightChunk& chunk);

 private:
  size_t rows_left(const v1::Fetch& fetch) const;

  const ColdLoad& load_;
  std::string_view worker_;
  FunctionRef<void()> progress_;
  const FfnSpec* open_ = nullptr;       // A layer's FFN, or an expert.
  std::optional<NeuronReader> reader_;  // Of that.
};

}  // namespace hearth
