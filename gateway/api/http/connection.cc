#include "gateway/api/http/connection.h"

#include "common/base/log.h"

namespace hearth::http {
namespace {

constexpr std::chrono::duration<double> kMoment(2);
constexpr size_t kMaxPipelinedBytes = size_t{64} << 10;
constexpr size_t kMinProgress = 1024;  // Or a byte now and then would hold a connection for ever.

}  // namespace

struct Connection::Body {
  explicit Body(RequestMemory& memory) : share(memory) {}

  RequestMemory::Share share;
  std::string text;
};

// A request on its way through other threads. They hold the connection only weakly, so that it
// always ends on the I/O thread.
struct Connection::Beginning {
  void operator()() const {
    if (weak.expired()) return;
    std::shared_ptr<Answer> answer;
    std::exception_ptr refusal;
    try {
      const JsonField request = parse_body(body->text);
      answer = admission.dialect->begin(shared.service, request, query());
      shared.service.log().note_ignored(request.unread());
    } catch (const NeedsCompiling&) {
      return shared.for_grammars(Beginning{shared, weak, body, admission, peer, true});
    } catch (const std::exception&) {
      refusal = std::current_exception();
    }
    shared.on_io_thread([connection = weak, answer = std::move(answer), refusal]() mutable {
      if (const auto self = connection.lock()) self->on_begun(std::move(answer), refusal);
    });
  }

  Query query() const {
    Query query{.may_compile = may_compile, .key = admission.key, .host = peer};
    query.options.hooks.is_gone = [connection = weak] { return connection.expired(); };
    query.options.hooks.wake = [&state = shared, connection = weak] {
      state.on_io_thread([connection] {
        if (const auto self = connection.lock()) self->forward_answer();
      });
    };
    return query;
  }

  SharedState& shared;
  std::weak_ptr<Connection> weak;
  std::shared_ptr<Body> body;
  Admission admission;
  std::string peer;
  bool may_compile = false;
};

Connection::Connection(SharedState& shared, std::unique_ptr<ClientSocket> socket, std::string peer)
    : shared_(shared),
      socket_(std::move(socket)),
      peer_(std::move(peer)),
      admitted_(shared.admitted < shared.max_connections) {}

Connection::~Connection() = default;

void Connection::start() {
  shared_.connections.insert(shared_from_this());
  if (admitted_) ++shared_.admitted;
  await_request();
  read();
}

void Connection::stop() {
  stopping_ = true;
  head_.keep_alive = false;
  forward_answer();
  forward_trace();
  if (trace_ || phase_ == Phase::kClosed) return close();  // There was no drain to end the trace.
  if (phase_ == Phase::kGenerating || in_request()) {
    refuse(Error(ErrorCode::kUnavailable, "the server is stopping"));
  }
  if (phase_ == Phase::kHead) hang_up();
  socket_->set_alarm(kMoment, [self = shared_from_this()] { self->close(); });
}

void Connection::await_request() {
  phase_ = Phase::kHead;
  reader_.emplace(ServiceLimits::kRequestBytes);
  head_ = {};
  body_bytes_at_alarm_ = 0;
  streaming_ = false;
  allow_time();
  parse();
}

void Connection::read() {
  socket_->read_some(buffer_, [self = shared_from_this()](size_t bytes) { self->on_read(bytes); });
}

void Connection::on_read(size_t bytes) {
  if (phase_ == Phase::kClosed) return;
  if (bytes == 0) {
    input_ended_ = true;
    head_.keep_alive = false;
    if (phase_ != Phase::kEnding) close();
    return;
  }
  if (phase_ == Phase::kHead || phase_ == Phase::kBody) {
    input_.append(buffer_.data(), bytes);
    parse();
  } else if (head_.keep_alive && input_.size() + bytes <= kMaxPipelinedBytes) {
    input_.append(buffer_.data(), bytes);
  } else {
    head_.keep_alive = false;  // A client sends again what a closed connection left unanswered.
  }
  read();
}

void Connection::parse() {
  try {
    if (phase_ == Phase::kHead && reader_->read_head(input_)) on_head();
    if (phase_ == Phase::kBody) on_body(reader_->read_body(input_));
  } catch (const std::exception& error) {
    refuse(error);
  }
}

void Connection::on_head() {
  head_ = reader_->head();
  head_.cors_headers = cors_headers(shared_.service.access(), head_);
  if (!is_for_monitors(head_)) unlogged_.emplace();
  if (!admitted_) head_.keep_alive = false;
  if (!admitted_ && !is_for_monitors(head_)) {
    fail(ErrorCode::kExhausted, "the server is at its limit of {} connections; try again later",
         shared_.max_connections);
  }
  const Route decision = route(shared_.service, head_, shared_.started);
  if (const auto* ready = std::get_if<Reply>(&decision)) return reply(*ready);
  if (std::holds_alternative<FiguresOrder>(decision)) {
    unlogged_.reset();  // An open page asks all the time.
    return reply(shared_.figures.reply(shared_.service));
  }
  if (const auto* order = std::get_if<TraceOrder>(&decision)) {
    trace_ = shared_.service.begin_trace(order->seconds);
    phase_ = Phase::kGenerating;
    return forward_trace();
  }
  admission_ = std::get<Admission>(decision);
  phase_ = Phase::kBody;
  body_ = std::make_shared<Body>(shared_.service.request_memory());
  allow_time();
  if (head_.expects_continue && !reader_->done()) send("HTTP/1.1 100 Continue\r\n\r\n");
}

void Connection::on_body(bool complete) {
  const size_t bytes = reader_->body().size();
  body_->share.grow_to(bytes);
  if (complete) return begin_answer();
  if (bytes < body_bytes_at_alarm_ + kMinProgress) return;
  body_bytes_at_alarm_ = bytes;
  allow_time();
}

void Connection::begin_answer() {
  phase_ = Phase::kGenerating;
  if (writing_.empty()) socket_->clear_alarm();
  body_->text = std::move(reader_->body());
  const bool small = body_->text.size() <= RequestMemory::kSmallBytes;
  const SharedState::Executor& in_background =
      small ? shared_.for_small_requests : shared_.for_large_requests;
  in_background(Beginning{shared_, weak_from_this(), std::move(body_), admission_, peer_});
}

void Connection::on_begun(std::shared_ptr<Answer> answer, const std::exception_ptr& refusal) {
  if (phase_ != Phase::kGenerating) return;
  try {
    if (refusal) std::rethrow_exception(refusal);
  } catch (const std::exception& error) {
    return refuse(error);
  }
  answer_ = std::move(answer);
  if (writing_.empty()) await_news();
  forward_answer();
}

// A slow model is no fault of the client's, so no timeout runs. Clients pass over the comment.
void Connection::await_news() {
  if (!answer_ || !answer_->streams()) return socket_->clear_alarm();
  socket_->set_alarm(shared_.service.limits().keep_alive_interval(), [self = shared_from_this()] {
    self->send_piece(kEvents, ": keep-alive\n\n", false);
  });
}

// While a write is pending, tokens wait in the generation, where they are small.
void Connection::forward_answer() {
  try {
    while (answer_ && (writing_.empty() || stopping_)) {
      const std::optional<std::string> news = answer_->advance();
      if (!news) return;
      if (!answer_->streams()) {
        if (answer_->finished()) reply({.body = *news});
        continue;
      }
      const bool last = answer_->finished();
      if (last) log_end(200);
      if (last) answer_.reset();
      send_piece(kEvents, *news, last);
    }
  } catch (const std::exception& error) {
    refuse(error);
  }
}

// Nothing announces a trace's events, so while no write is pending the alarm polls for them.
void Connection::forward_trace() {
  try {
    while (trace_ && (writing_.empty() || stopping_)) {
      const std::string piece = trace_->next();
      const bool last = trace_->finished();
      if (piece.empty() && !last) {
        return socket_->set_alarm(LiveTrace::kPollInterval,
                                  [self = shared_from_this()] { self->forward_trace(); });
      }
      if (last) log_end(200);
      if (last) trace_.reset();
      send_piece(kJson, piece, last);
    }
  } catch (const std::exception& error) {
    // The file has no place for an error. The client sees that the last chunk is missing.
    log::warn("{}", to_error(error).what());
    close();
  }
}

void Connection::send_piece(std::string_view media_type, std::string_view piece, bool last) {
  if (last) phase_ = Phase::kEnding;
  if (!streaming_) decide_keep_alive();
  const std::string start =
      std::exchange(streaming_, true) ? "" : frame_stream_start(media_type, head_);
  send(start + frame_piece(piece, last, head_));
}

void Connection::refuse(const std::exception& error) {
  const Failure failure = Failure::of(error);
  if (head_.method.empty()) unlogged_.emplace();
  if (!streaming_) return reply(error_reply(failure, head_), failure.cause);
  log_end(failure.status, failure.cause);
  end_with(frame_piece(answer_ ? answer_->failure_event(failure) : "", true, head_));
}

void Connection::reply(const Reply& reply, const std::string& cause) {
  decide_keep_alive();
  log_end(reply.status, cause);
  end_with(frame_reply(reply, head_));
}

void Connection::end_with(const std::string& bytes) {
  phase_ = Phase::kEnding;
  answer_.reset();
  body_.reset();
  reader_.reset();
  allow_time();
  send(bytes);
}

void Connection::log_end(int status, const std::string& cause) {
  if (!unlogged_) return;
  shared_.service.log().record(
      {"http", head_.method.empty() ? "-" : head_.method + " " + head_.path, std::to_string(status),
       unlogged_->seconds(), answer_ ? answer_->usage() : Usage(), cause});
  unlogged_.reset();
}

// With a request half read, nobody knows where the next begins. And a client of a server that is
// about to stop had better connect again, which leads it to another replica.
void Connection::decide_keep_alive() {
  if (!reader_ || !reader_->done() || shared_.service.withdrawn()) head_.keep_alive = false;
}

void Connection::send(std::string_view bytes) {
  queued_ += bytes;
  if (writing_.empty() && !queued_.empty()) write();
}

void Connection::write() {
  if (writing_.empty()) writing_ = std::exchange(queued_, {});
  if (phase_ != Phase::kBody) allow_time();
  socket_->write_some(std::string_view(writing_).substr(written_),
                      [self = shared_from_this()](size_t bytes) { self->on_written(bytes); });
}

void Connection::on_written(size_t bytes) {
  if (phase_ == Phase::kClosed) return;
  if (bytes == 0) return close();
  written_ += bytes;
  if (written_ == writing_.size()) {
    std::string().swap(writing_);
    written_ = 0;
  }
  if (!writing_.empty() || !queued_.empty()) return write();
  if (phase_ == Phase::kGenerating) {
    await_news();
    return trace_ ? forward_trace() : forward_answer();
  }
  if (phase_ != Phase::kEnding) return;
  if (head_.keep_alive) return await_request();
  if (input_ended_) return close();
  phase_ = Phase::kLingering;
  socket_->end_sending([self = shared_from_this()] {});
  allow_time();
}

void Connection::allow_time() {
  if (stopping_) return;
  const std::chrono::duration<double> patience = shared_.service.limits().patience;
  socket_->set_alarm(admitted_ ? patience : std::min(patience, kMoment),
                     [self = shared_from_this()] { self->on_timeout(); });
}

void Connection::on_timeout() {
  if (!in_request()) return phase_ == Phase::kHead ? hang_up() : close();
  refuse(Refusal(408, fmt::format("the request stalled for {} seconds",
                                  shared_.service.limits().patience.count())));
}

bool Connection::in_request() const {
  return phase_ == Phase::kBody || (phase_ == Phase::kHead && !input_.empty());
}

// Between requests there is no reply to lose, so it need not wait for the client.
void Connection::hang_up() {
  phase_ = Phase::kLingering;
  allow_time();
  socket_->end_sending([self = shared_from_this()] { self->close(); });
}

void Connection::close() {
  if (std::exchange(phase_, Phase::kClosed) == Phase::kClosed) return;
  log_end(499, "the client has gone");  // The status is nginx's.
  answer_.reset();
  trace_.reset();
  body_.reset();
  socket_->close();
  if (admitted_) --shared_.admitted;
  shared_.connections.erase(shared_from_this());
}

}  // namespace hearth::http
