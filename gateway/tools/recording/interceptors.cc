#include "gateway/tools/recording/interceptors.h"

namespace hearth {
namespace {

class RecordingInterceptor final : public ColdInterceptor {
 public:
  explicit RecordingInterceptor(std::shared_ptr<RecordingWriter> writer)
      : writer_(std::move(writer)) {}

  bool needs_workers() const override { return true; }

  std::unique_ptr<ColdBackend> wrap(size_t worker, ColdBackend& backend) override {
    return std::make_unique<Line>(*writer_, worker, backend);
  }

 private:
  class Line final : public ColdBackend {
   public:
    Line(RecordingWriter& writer, size_t worker, ColdBackend& backend)
        : writer_(writer), worker_(worker), backend_(backend) {}

    FfnStats run(size_t layer, const FfnJob& job, FunctionRef<void()> progress) override {
      const FfnStats stats = backend_.run(layer, job, progress);
      writer_.add(worker_, layer, job);
      return stats;
    }

   private:
    RecordingWriter& writer_;
    size_t worker_;
    ColdBackend& backend_;
  };

  std::shared_ptr<RecordingWriter> writer_;
};

class PlaybackInterceptor final : public ColdInterceptor {
 public:
  explicit PlaybackInterceptor(std::shared_ptr<const Recording> recording)
      : recording_(std::move(recording)) {}

  bool needs_workers() const override { return false; }

  std::unique_ptr<ColdBackend> wrap(size_t worker, ColdBackend& /*backend*/) override {
    return std::make_unique<Line>(recording_->exchanges(worker));
  }

 private:
  class Line final : public ColdBackend {
   public:
    explicit Line(std::span<const Recording::Exchange> exchanges) : left_(exchanges) {}

    FfnStats run(size_t layer, const FfnJob& job, FunctionRef<void()> /*progress*/) override {
      if (left_.empty() || left_[0].layer != layer || left_[0].output.size() != job.output.size()) {
        bad_input("the recording holds no answer to this command for layer {}", layer);
      }
      std::ranges::copy(left_[0].output, job.output.begin());
      left_ = left_.subspan(1);
      return {};
    }

   private:
    std::span<const Recording::Exchange> left_;
  };

  std::shared_ptr<const Recording> recording_;
};

}  // namespace

std::shared_ptr<ColdInterceptor> make_recording_interceptor(
    std::shared_ptr<RecordingWriter> writer) {
  return std::make_shared<RecordingInterceptor>(std::move(writer));
}

std::shared_ptr<ColdInterceptor> make_playback_interceptor(
    std::shared_ptr<const Recording> recording) {
  return std::make_shared<PlaybackInterceptor>(std::move(recording));
}

}  // namespace hearth
