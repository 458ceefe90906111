// The stock CPU worker: hearth.v1.CpuWorker over ColdNeurons.

#include <cstring>
#include <memory>
#include <mutex>
#include <optional>

#include "common/link/environment.h"
#include "common/link/messages.h"
#include "common/link/rpc.h"
#include "common/link/worker_main.h"
#include "cpu_worker/cold_neurons.h"
#include "hearth/v1/cpu_worker.grpc.pb.h"

namespace hearth {
namespace {

using ColdStream = grpc::ServerReaderWriter<v1::ColdResponse, v1::ColdRequest>;

// All that one Load brought.
class Session {
 public:
  Session(const v1::LoadRequest& request, FunctionRef<void()> progress)
      : id_(request.session()), neurons_(checked_threads(request.threads())) {
    const auto cache =
        request.drop_file_cache() ? TensorReader::Cache::kDrop : TensorReader::Cache::kKeep;
    LinkShape shape{.max_tokens = request.max_tokens()};
    for (const v1::FfnLayer& layer : request.layers()) {
      const FfnSpec ffn = read_message(layer);
      neurons_.add_layer(ffn, items(layer.neurons()), read_message(layer.thresholding()), cache,
                         progress);
      shape.width = ffn.width();
    }
    if (request.has_shared_memory()) {
      const SharedMemory& memory = memory_.emplace(SharedMemory::inherit());
      server_.emplace(memory, ColdChannel(memory, read_message(request.shared_memory()), shape),
                      neurons_);
    }
  }

  bool uses_shared_memory() const { return server_.has_value(); }

  void answer(const v1::ColdRequest& request, ColdStream& stream) {
    if (request.session() != id_) {
      fail(ErrorCode::kUnavailable, "another gateway has loaded this worker since");
    }
    const Stopwatch watch;
    ProgressThrottle throttle;
    const FfnStats stats = neurons_.run(request.layer(), read_job(request), [&] {
      if (!throttle.due()) return;
      v1::ColdResponse sign;
      sign.set_still_working(true);
      stream.Write(sign);
    });
    response_.set_output(output_.data(), output_.size() * sizeof(float));
    response_.set_neurons_run(stats.neurons_run);
    response_.set_neurons_fired(stats.neurons_fired);
    response_.set_bytes_read(stats.bytes_read);
    response_.set_nanoseconds(watch.elapsed().count());
    stream.Write(response_);
  }

 private:
  static size_t checked_threads(size_t threads) {
    if (threads > ThreadPool::kMaxThreads) bad_input("{} threads are too many", threads);
    return threads;
  }

  FfnJob read_job(const v1::ColdRequest& request) {
    const std::string& bytes = request.input();
    if (bytes.empty() || bytes.size() % sizeof(float) != 0) {
      bad_input("an input of {} bytes is not valid", bytes.size());
    }
    input_.resize(bytes.size() / sizeof(float));
    output_.resize(input_.size());
    std::memcpy(input_.data(), bytes.data(), bytes.size());
    selections_.clear();
    for (const v1::Selection& selection : request.selections()) {
      if (!v1::Selection::Kind_IsValid(selection.kind())) {
        bad_input("a selection of kind {} is not valid", static_cast<int>(selection.kind()));
      }
      selections_.push_back(
          {static_cast<Selection::Kind>(selection.kind()), items(selection.neurons())});
    }
    return {input_, selections_, output_, request.no_skip(), request.threshold()};
  }

  uint64_t id_;
  ColdNeurons neurons_;
  std::optional<SharedMemory> memory_;
  std::optional<ColdServer> server_;
  std::vector<float> input_, output_;
  std::vector<Selection> selections_;
  v1::ColdResponse response_;
};

class CpuService final : public v1::CpuWorker::Service {
 public:
  grpc::Status Describe(grpc::ServerContext* /*context*/, const v1::DescribeRequest* /*request*/,
                        v1::DescribeResponse* response) override {
    return guarded([&] {
      response->set_protocol_version(kProtocolVersion);
      response->set_name(std::string(select_kernels().name));
      response->add_capabilities(v1::CAPABILITY_SHARED_MEMORY);
      response->add_capabilities(v1::CAPABILITY_LEND);
    });
  }

  grpc::Status Load(grpc::ServerContext* /*context*/, const v1::LoadRequest* request,
                    grpc::ServerWriter<v1::LoadProgress>* writer) override {
    return exclusively([&] {
      session_.reset();
      ProgressThrottle throttle;
      session_ = std::make_unique<Session>(*request, [&] {
        if (throttle.due() && !writer->Write({})) fail(ErrorCode::kCancelled, "load cancelled");
      });
    });
  }

  grpc::Status Cold(grpc::ServerContext* /*context*/, ColdStream* stream) override {
    return exclusively([&] {
      if (session_ == nullptr) bad_input("call Load before Cold");
      for (v1::ColdRequest request; stream->Read(&request);) session_->answer(request, *stream);
    });
  }

 private:
  grpc::Status exclusively(FunctionRef<void()> body) {
    // The grace is for the stream of a gateway that has only just gone.
    const std::unique_lock lock(mutex_, std::chrono::system_clock::now() + std::chrono::seconds(1));
    if (!lock.owns_lock() || (session_ != nullptr && session_->uses_shared_memory())) {
      return {grpc::StatusCode::FAILED_PRECONDITION, "another gateway is using this worker"};
    }
    return guarded(body);
  }

  std::timed_mutex mutex_;
  std::unique_ptr<Session> session_;
};

}  // namespace
}  // namespace hearth

int main(int argc, char** argv) {
  hearth::CpuService service;
  return hearth::run_worker("hearth-cpu-worker", {argv, argv + argc}, service, [] {});
}
