#pragma once

#include "gateway/api/http/dialects/dialect.h"

namespace hearth::http {

// An answer as a row of blocks, each of which opens, grows and closes: the shape of OpenAI's
// responses and of Anthropic's messages. A dialect writes the events, and the whole.
class BlockAnswer : public Answer {
 public:
  bool streams() const final { return streams_; }
  bool finished() const final { return call_->completion.finish().has_value(); }
  std::optional<std::string> advance() final;
  Usage usage() const final;

 protected:
  struct Block {
    enum class Kind { kReasoning, kText, kCall };

    Kind kind;
    std::string text;  // For a call, its arguments.
    std::string name, call_id;
  };

  // Takes as long as Service::begin(), and throws as it does.
  BlockAnswer(Service& service, Query query, bool streams, bool shows_reasoning);

  // These send() the events of a stream. The three in the middle are about the last block.
  virtual void on_start() = 0;
  virtual void on_open() = 0;
  virtual void on_growth(const std::string& text) = 0;
  virtual void on_close() = 0;
  virtual void on_end() = 0;
  // The body, if it does not stream.
  virtual OrderedJson whole() const = 0;

  // Its `type` names the event.
  void send(const OrderedJson& data);
  std::string take_events() { return std::exchange(events_, {}); }

  const std::vector<Block>& blocks() const { return blocks_; }
  const Completion& completion() const { return call_->completion; }
  const std::string& model_name() const { return model_name_; }

 private:
  void add(const Block& piece);

  std::string model_name_;
  bool streams_, shows_reasoning_;
  std::unique_ptr<Service::Call> call_;
  bool started_ = false;
  std::vector<Block> blocks_;
  std::string events_;
};

}  // namespace hearth::http
