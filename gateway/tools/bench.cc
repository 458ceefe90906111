#include "gateway/tools/bench.h"

#include <cstring>

#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/kernels/kernels.h"

namespace hearth {
namespace {

BenchResult run_work(Engine& engine, size_t vocabulary, const BenchWork& work) {
  Random random(work.prompt_tokens);
  std::vector<Request> requests(
      work.sequences, {.max_tokens = work.decode_steps + 1, .sampling = {.temperature = 0}});
  for (Request& request : requests) {
    request.prompt.resize(std::max<size_t>(work.prompt_tokens, 1));
    for (int32_t& token : request.prompt) token = static_cast<int32_t>(random.next() % vocabulary);
  }
  const EngineStats before = engine.stats();
  for (const auto& generation : engine.submit_all(std::move(requests))) {
    while (!generation->wait(std::chrono::seconds(1)).finish) {
    }
  }
  const EngineStats after = engine.stats();
  return {after.prefill.since(before.prefill), after.decode.since(before.decode),
          after.steps - before.steps};
}

}  // namespace

BenchResult run_bench(Engine& engine, size_t vocabulary, const BenchWork& work,
                      size_t warm_up_tokens) {
  // On a GPU, the first long step loads cuBLAS's kernels, the first decode records a graph, and
  // the second is timed without it.
  run_work(engine, vocabulary,
           {std::min(work.prompt_tokens, warm_up_tokens), std::min<size_t>(work.decode_steps, 2),
            work.sequences});
  return run_work(engine, vocabulary, work);
}

double measure_bandwidth(size_t threads) {
  constexpr size_t kPiece = size_t{2} << 20;
  constexpr size_t kPieces = 128;  // Well beyond a desktop's caches.
  constexpr size_t kRounds = 4;    // A pass must outlast the threads' wake-up many times over.
  const Kernels& kernels = select_kernels();
  const Buffer buffer(kPieces * kPiece);
  ThreadPool pool(threads);
  // Pages that were never written would all be the same page of zeros.
  pool.run(kPieces,
           [&](size_t i, size_t /*slot*/) { std::memset(buffer.data() + i * kPiece, 1, kPiece); });
  double best = 0;
  for (int pass = 0; pass < 5; ++pass) {
    const Stopwatch watch;
    pool.run(kRounds * kPieces, [&](size_t i, size_t /*slot*/) {
      kernels.read_memory(buffer.data() + i % kPieces * kPiece, kPiece);
    });
    best = std::max(best, static_cast<double>(kRounds * buffer.size()) / watch.seconds());
  }
  return best;
}

}  // namespace hearth
