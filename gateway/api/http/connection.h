#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <ctime>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "common/base/clock.h"
#include "gateway/api/http/dialects/dialect.h"
#include "gateway/api/http/page.h"
#include "gateway/api/http/request_reader.h"
#include "gateway/api/http/routes.h"

namespace hearth::http {

// A socket, with or without TLS, and a timer. One read and one write may be pending. Handlers run
// later, on the I/O thread, and must keep the socket alive.
class ClientSocket {
 public:
  using Handler = std::function<void(size_t bytes)>;  // 0 at the end, or after an error.

  virtual ~ClientSocket() = default;
  virtual void read_some(std::span<char> buffer, Handler handler) = 0;
  virtual void write_some(std::string_view bytes, Handler handler) = 0;
  // Replaces the alarm that was set before.
  virtual void set_alarm(std::chrono::duration<double> delay, std::function<void()> ring) = 0;
  virtual void clear_alarm() = 0;
  virtual void end_sending(std::function<void()> then) = 0;  // No write may be pending.
  virtual void close() = 0;
};

class Connection;

// What the connections of one server share. It outlives them and their tasks.
struct SharedState {
  using Executor = std::function<void(std::function<void()>)>;

  Service& service;
  // Each may be called on any thread.
  Executor on_io_thread;
  Executor for_small_requests;
  Executor for_large_requests;  // Apart, so that they hold up no small one.
  Executor for_grammars;        // For a request that must wait for its grammar to compile.
  size_t max_connections = 0;
  const std::time_t started = std::time(nullptr);
  // Only the I/O thread touches the rest.
  std::set<std::shared_ptr<Connection>> connections;
  LiveFigures figures;
  size_t admitted = 0;  // How many of them are within the limit.
};

// Answers one client's requests in turn. A read is always pending, which is how it learns at once
// that the client has gone. It belongs to the I/O thread, and SharedState keeps it until it closes.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(SharedState& shared, std::unique_ptr<ClientSocket> socket, std::string peer);
  ~Connection();

  void start();

  // Fails a request that has not finished, and closes once the output has left, or soon anyway.
  void stop();

 private:
  enum class Phase {
    kHead,
    kBody,
    kGenerating,  // An answer or a trace.
    kEnding,      // All of the reply is in the output.
    kLingering,   // To close with input unread would reset the connection, and lose the reply.
    kClosed,
  };
  struct Body;
  struct Beginning;

  void await_request();
  void read();
  void on_read(size_t bytes);
  void parse();
  void on_head();
  void on_body(bool complete);
  void begin_answer();
  void on_begun(std::shared_ptr<Answer> answer, const std::exception_ptr& refusal);
  void forward_answer();
  void await_news();
  void forward_trace();
  void send_piece(std::string_view media_type, std::string_view piece, bool last);
  void refuse(const std::exception& error);
  void reply(const Reply& reply, const std::string& cause = {});
  void end_with(const std::string& bytes);
  void log_end(int status, const std::string& cause = {});
  void decide_keep_alive();
  void send(std::string_view bytes);
  void write();
  void on_written(size_t bytes);
  void allow_time();
  void on_timeout();
  bool in_request() const;
  void hang_up();
  void close();

  SharedState& shared_;
  const std::unique_ptr<ClientSocket> socket_;
  const std::string peer_;
  const bool admitted_;  // If not, it is over the limit, and open only to be told so.
  Phase phase_ = Phase::kHead;
  bool stopping_ = false;
  bool input_ended_ = false;

  std::array<char, 16384> buffer_{};
  std::string input_;
  std::string writing_;  // Empty unless a write is pending.
  size_t written_ = 0;
  std::string queued_;

  // The rest is of the current request.
  std::optional<RequestReader> reader_;
  RequestHead head_;
  Admission admission_;
  std::shared_ptr<Body> body_;
  size_t body_bytes_at_alarm_ = 0;
  std::shared_ptr<Answer> answer_;
  std::unique_ptr<LiveTrace> trace_;
  std::optional<Stopwatch> unlogged_;  // Since its head, until its line is in the log.
  bool streaming_ = false;             // The 200 has been sent.
};

}  // namespace hearth::http
