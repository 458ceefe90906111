#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <vector>

#include "common/memory/buffer_table.h"
#include "gpu_worker/cuda/cuda.h"
#include "gpu_worker/cuda/expert_products.h"
#include "gpu_worker/cuda/fence_link.h"
#include "gpu_worker/cuda/mark_queue.h"

namespace hearth::cuda {
namespace {

// Computes on one stream. A second one uploads borrowed weights behind it, and a third serves
// fill().
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const DeviceOptions& options)
      : options_(options),
        arena_(options.arena_bytes),
        buffers_(device_buffers(options.work, options.borrow_slot_bytes)),
        own_scratch_(arena_.take(size_of(BufferId::kScratch)), size_of(BufferId::kScratch)),
        counters_(reinterpret_cast<Counters*>(take_zeroed(size_of(BufferId::kCounters)))) {
    static_assert(sizeof(Counters) <= kCounterBytes);
    for (BorrowSlot& slot : slots_) slot.address = arena_.take(size_of(BufferId::kBorrowSlot));
    std::byte* blas_workspace = arena_.take(size_of(BufferId::kBlasWorkspace));
    if (!options.cublas) return;
    try {
      blas_.emplace(stream(), blas_workspace, size_of(BufferId::kBlasWorkspace));
      try_blas(stream(), scratch_, *blas_);
    } catch (const Error& error) {
      blas_.reset();
      options.warn(fmt::format("{}; long prompts will be slower", error.what()));
    }
  }

  ~CudaDevice() override { cudaStreamSynchronize(stream()); }

  const std::byte* place(size_t bytes, FunctionRef<void(std::span<std::byte>)> fill) override {
    std::byte* address = arena_.take(bytes);
    const Buffer packed(bytes);
    fill(packed.as<std::byte>());
    upload(packed.as<std::byte>(), address);
    check(cudaStreamSynchronize(stream()), "upload weights");
    return address;
  }

  std::byte* allocate_bytes(size_t bytes) override { return take_zeroed(bytes); }

  std::byte* reserve(size_t bytes) override { return arena_.take(bytes); }

  // A copy engine finishes what it has been given before it turns to another stream, so it gets a
  // small part at a time, and a step's own copies wait for no more than that.
  void fill(std::span<const std::byte> block, std::byte* target) override {
    constexpr size_t kPartBytes = size_t{512} << 10;
    for (size_t at = 0; at < block.size(); at += kPartBytes) {
      check(cudaMemcpyAsync(target + at, &block[at], std::min(kPartBytes, block.size() - at),
                            cudaMemcpyHostToDevice, fill_stream_.get()),
            "upload an expert");
      check(cudaStreamSynchronize(fill_stream_.get()), "upload an expert");
    }
  }

  void use_scratch(std::byte* address, size_t bytes) override {
    scratch_ = address != nullptr ? Scratch(address, bytes) : own_scratch_;
  }

  std::span<std::byte> allocate_staging(size_t bytes) override {
    return {staging_.emplace_back(allocate_pinned(bytes)).get(), bytes};
  }

  size_t vram_bytes() const override { return arena_.used(); }

  void share(std::span<std::byte> memory) override {
    try {
      if (options_.stream_fences) fences_ = make_stream_fences(memory, options_.graphs);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kInternal) throw;
      options_.warn(fmt::format("{}; using slower fences, through the host", error.what()));
    }
    if (fences_ != nullptr) return;
    fences_ = make_host_fences(options_.link.value_or(options_.work), options_.borrow_slot_bytes);
  }

  void upload(std::span<const std::byte> staged, void* target) override {
    copy(target, staged.data(), staged.size(), cudaMemcpyHostToDevice);
  }

  void download(const void* source, std::span<std::byte> staged) override {
    copy(staged.data(), source, staged.size(), cudaMemcpyDeviceToHost);
  }

  void normalize(const NormOp& op) override { cuda::normalize(stream(), op); }

  void add_bias(const BiasOp& op) override { cuda::add_bias(stream(), op); }

  void track_mean(const MeanOp& op) override { cuda::track_mean(stream(), op); }

  void clear(float* values, size_t count) override {
    check(cudaMemsetAsync(values, 0, count * sizeof(float), stream()), "clear VRAM");
  }

  void rectify(float* values, size_t count) override { cuda::rectify(stream(), values, count); }

  void multiply(const MultiplyOp& op) override {
    for (size_t i = 0; i < op.count; ++i) known_.bytes_read += op.products[i].matrix.bytes();
    if (op.precise || !is_dense(op.tokens)) return multiply_packed(stream(), scratch_, op);
    multiply_dense(stream(), scratch_, *blas_, op);
  }

  void attend(const AttentionOp& op) override {
    const size_t floats = attention_scratch_floats(op);
    // Drafts divide their work as a token alone would, so a long one may not fit at once.
    const size_t wave =
        op.sequences > 0 && floats > 0 ? scratch_.room_for(floats * sizeof(float)) : op.tokens;
    for (size_t first = 0; first < op.tokens; first += wave) {
      const AttentionOp part = op.part(first, std::min(wave, op.tokens - first));
      cuda::attend(stream(), part, Scratch(scratch_).take<float>(part.tokens * floats));
    }
  }

  void run_delta_net(const DeltaNetOp& op) override { cuda::run_delta_net(stream(), op); }

  void feed_forward(const FfnOp& op) override {
    if (op.neurons.size() == 0) return;
    if (!is_dense(op.tokens)) {
      counters_moved_ = true;
      return feed_forward_packed(stream(), scratch_, op, counters_);
    }
    known_ += {op.tokens * op.neurons.size(), op.neurons.bytes(), op.tokens * op.neurons.size()};
    feed_forward_dense(stream(), scratch_, *blas_, op);
  }

  void route(const RouteOp& op) override { cuda::route(stream(), op); }

  void run_hits(const HitsOp& op) override {
    counters_moved_ = true;
    cuda::run_hits(stream(), scratch_, op, counters_);
  }

  void run_expert(const ExpertOp& op) override {
    const size_t neurons = op.tokens * op.expert.neurons();
    known_ += {neurons, op.expert.bytes(), neurons};
    cuda::run_expert(stream(), scratch_, blas_ ? &*blas_ : nullptr, op);
  }

  void publish(const PublishOp& op, Fence& ready) override {
    fences_->publish(stream(), op, ready);
  }

  void publish_misses(const MissesOp& op, Fence& ready, Fence* answered) override {
    fences_->publish_misses(stream(), op, ready, answered);
  }

  void merge(const Fence& ready, std::span<const float> shared, float* sums,
             const uint32_t* missed) override {
    fences_->merge(stream(), ready, shared, sums, missed);
  }

  void borrow(const BorrowedWeights& borrowed, FunctionRef<void(const std::byte*)> use) override {
    if (borrowed.block.size() > options_.borrow_slot_bytes) {
      fail(ErrorCode::kInternal, "a lent piece of {} bytes is too large", borrowed.block.size());
    }
    const BorrowSlot& slot = slots_[borrowings_++ % slots_.size()];
    cudaStream_t uploads = upload_stream_.get();
    check(cudaStreamWaitEvent(uploads, slot.used.get(), 0), "order its streams");
    fences_->fetch(uploads, borrowed.ready, borrowed.block, slot.address, borrowed.taken);
    check(cudaEventRecord(slot.filled.get(), uploads), "order its streams");
    check(cudaStreamWaitEvent(stream(), slot.filled.get(), 0), "order its streams");
    use(slot.address);
    check(cudaEventRecord(slot.used.get(), stream()), "order its streams");
  }

  void label(const char* name, FunctionRef<void()> queue_work) override {
    nvtxRangePushA(name);
    queue_work();
    nvtxRangePop();
  }

  void mark(Mark& mark) override {
    marks_.add(mark, known_, std::exchange(counters_moved_, false) ? counters_ : nullptr);
  }

  void replay(std::span<const std::byte> key, FunctionRef<void()> queue_work) override {
    if (!options_.graphs) return queue_work();
    const std::string_view name(reinterpret_cast<const char*>(key.data()), key.size());
    auto found = recordings_.find(name);
    if (found == recordings_.end()) {
      const FfnStats before = std::exchange(known_, {});
      GraphExec graph = capture(stream(), queue_work);
      found = recordings_.emplace(name, Recording{std::move(graph), known_}).first;
      known_ = before;
    }
    check(cudaGraphLaunch(found->second.graph.get(), stream()), "launch a graph");
    known_ += found->second.known;
    found->second.last_use = ++replays_;
  }

  FfnStats synchronize() override {
    copy(counted_.get(), counters_, sizeof(Counters), cudaMemcpyDeviceToHost);
    check(cudaMemsetAsync(counters_, 0, sizeof(Counters), stream()), "clear its counters");
    check(cudaStreamSynchronize(stream()), "finish its work");
    while (recordings_.size() > kMaxRecordings) {
      recordings_.erase(std::ranges::min_element(
          recordings_, {}, [](const auto& entry) { return entry.second.last_use; }));
    }
    marks_.resolve();
    return with_counted(std::exchange(known_, {}), *reinterpret_cast<Counters*>(counted_.get()));
  }

 private:
  // Each takes VRAM outside the budget. Drafts give a batch of any size many shapes.
  static constexpr size_t kMaxRecordings = 128;

  struct BorrowSlot {
    std::byte* address = nullptr;
    Event filled = make_event();
    Event used = make_event();
  };

  struct Recording {
    GraphExec graph;
    FfnStats known;
    uint64_t last_use = 0;
  };

  cudaStream_t stream() const { return stream_.get(); }
  size_t size_of(BufferId id) const { return find_buffer(buffers_, id).bytes; }
  bool is_dense(size_t tokens) const { return blas_ && tokens > kShortStepTokens; }

  std::byte* take_zeroed(size_t bytes) {
    std::byte* address = arena_.take(bytes);
    if (bytes > 0) check(cudaMemsetAsync(address, 0, bytes, stream()), "clear VRAM");
    return address;
  }

  void copy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
    if (bytes > 0) check(cudaMemcpyAsync(target, source, bytes, kind, stream()), "copy");
  }

  DeviceOptions options_;
  Stream stream_ = make_stream();
  Stream upload_stream_ = make_stream();
  Stream fill_stream_ = make_stream();
  Arena arena_;
  BufferTable buffers_;
  Scratch own_scratch_;
  Scratch scratch_ = own_scratch_;
  Counters* counters_;
  bool counters_moved_ = false;  // Since the last mark.
  PinnedBytes counted_ = allocate_pinned(sizeof(Counters));
  FfnStats known_;  // Of queued work, as far as that is known without the values.
  MarkQueue marks_{stream(), options_.marks};
  std::array<BorrowSlot, kBorrowSlots> slots_;
  size_t borrowings_ = 0;
  uint64_t replays_ = 0;
  std::vector<PinnedBytes> staging_;
  std::optional<Blas> blas_;
  std::unique_ptr<FenceLink> fences_;
  std::map<std::string, Recording, std::less<>> recordings_;
};

}  // namespace

std::unique_ptr<Device> open_device(const DeviceOptions& options) {
  return std::make_unique<CudaDevice>(options);
}

}  // namespace hearth::cuda
