#pragma once

#include <utility>  // Boost 1.74 uses std::exchange without it.

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>

#include "gateway/api/http/connection.h"

// Only http_server.cc includes this, since Asio is slow to compile.
namespace hearth::http {

// With a concrete executor, which makes much less code than the default one.
using IoExecutor = boost::asio::io_context::executor_type;
template <template <typename, typename> typename Kind>
using SocketOf = Kind<boost::asio::ip::tcp, IoExecutor>;
using Socket = SocketOf<boost::asio::basic_stream_socket>;
using Timer = boost::asio::basic_waitable_timer<
    std::chrono::steady_clock, boost::asio::wait_traits<std::chrono::steady_clock>, IoExecutor>;

// Borrows the TLS context, if there is one. Belongs to the I/O thread.
class AsioSocket final : public ClientSocket {
 public:
  AsioSocket(Socket socket, boost::asio::ssl::context* tls)
      : socket_(std::move(socket)), timer_(socket_.get_executor()) {
    if (tls != nullptr) tls_.emplace(socket_, *tls);
  }

  void read_some(std::span<char> buffer, Handler handler) override {
    const boost::asio::mutable_buffer room(buffer.data(), buffer.size());
    if (!tls_) return socket_.async_read_some(room, Outcome{std::move(handler)});
    if (std::exchange(greeted_, true)) {
      return tls_->async_read_some(room, Outcome{std::move(handler)});
    }
    tls_->async_handshake(boost::asio::ssl::stream_base::server,
                          [this, buffer, handler](const boost::system::error_code& error) {
                            if (error) return handler(0);
                            read_some(buffer, handler);
                          });
  }

  void write_some(std::string_view bytes, Handler handler) override {
    const boost::asio::const_buffer data(bytes.data(), bytes.size());
    if (!tls_) return socket_.async_write_some(data, Outcome{std::move(handler)});
    tls_->async_write_some(data, Outcome{std::move(handler)});
  }

  void set_alarm(std::chrono::duration<double> delay, std::function<void()> ring) override {
    const std::chrono::duration<double> year = std::chrono::hours(24 * 365);
    timer_.expires_after(std::chrono::ceil<Timer::duration>(std::min(delay, year)));
    // Counted, since it is too late to cancel an alarm that is already queued.
    timer_.async_wait([this, alarm = ++alarms_, ring = std::move(ring)](boost::system::error_code) {
      if (alarm == alarms_) ring();
    });
  }

  void clear_alarm() override {
    ++alarms_;
    timer_.cancel();
  }

  void end_sending(std::function<void()> then) override {
    auto shut = [this, then = std::move(then)](boost::system::error_code ignored = {}) {
      socket_.shutdown(Socket::shutdown_send, ignored);
      then();
    };
    SSL* session = tls_ ? tls_->native_handle() : nullptr;
    if (session == nullptr || SSL_is_init_finished(session) == 0) {
      return boost::asio::post(socket_.get_executor(), std::move(shut));
    }
    // Sends close_notify. To wait for the peer's would compete with the read that is pending.
    SSL_set_shutdown(session, SSL_RECEIVED_SHUTDOWN);
    tls_->async_shutdown(std::move(shut));
    SSL_set_shutdown(session, SSL_SENT_SHUTDOWN);
  }

  void close() override {
    clear_alarm();
    boost::system::error_code ignored;
    socket_.close(ignored);
  }

 private:
  struct Outcome {
    Handler handler;

    void operator()(const boost::system::error_code& error, size_t bytes) const {
      handler(error ? 0 : bytes);
    }
  };

  Socket socket_;
  std::optional<boost::asio::ssl::stream<Socket&>> tls_;
  bool greeted_ = false;
  Timer timer_;
  size_t alarms_ = 0;
};

}  // namespace hearth::http
