#include "gateway/api/http/request_reader.h"

#include <utility>  // Boost 1.74 uses std::exchange without it.

#include <boost/beast/http/basic_parser.hpp>

#include "common/base/ascii.h"
#include "common/base/error.h"
#include "common/base/size_text.h"

namespace hearth::http {

namespace beast = boost::beast;

// Keeps only the headers that matter here.
class RequestReader::Parser final : public beast::http::basic_parser<true> {
 public:
  explicit Parser(size_t max_body_bytes) : max_body_bytes_(max_body_bytes) {
    header_limit(kHeadBytes);
    body_limit(max_body_bytes);
  }

  // The number of bytes used.
  size_t feed(std::string_view input) {
    beast::error_code error;
    const size_t used = put(boost::asio::const_buffer(input.data(), input.size()), error);
    if (error == beast::http::error::body_limit) {
      throw Refusal(413, fmt::format("the request is larger than the limit of {}",
                                     size_text(max_body_bytes_)));
    }
    if (error && error != beast::http::error::need_more) {
      bad_input("the request is not valid HTTP: {}", error.message());
    }
    return used;
  }

  RequestHead head;
  std::string body;

 private:
  using Text = beast::string_view;
  using Code = beast::error_code;

  void on_request_impl(beast::http::verb /*verb*/, Text method, Text target, int version,
                       Code& /*error*/) override {
    head.method = std::string(method);
    const size_t mark = target.find('?');
    head.path = std::string(target.substr(0, mark));
    if (mark != Text::npos) head.query = std::string(target.substr(mark + 1));
    head.is_old = version < 11;
  }

  void on_field_impl(beast::http::field field, Text name, Text text, Code& error) override {
    if (is_header_done()) return;  // A trailer.
    using Field = beast::http::field;
    const std::string value(text);
    if (field == Field::host) head.host = value;
    if (field == Field::authorization) head.authorization = value;
    if (field == Field::origin) head.origin = value;
    if (field == Field::access_control_request_headers) head.requested_headers = value;
    if (beast::iequals(name, "x-api-key")) head.api_key = value;
    if (field == Field::expect) head.expects_continue = lower_case(value) == "100-continue";
    // Beast would take such a body for the next request.
    if (field == Field::transfer_encoding && lower_case(value) != "chunked") {
      error = beast::http::error::bad_transfer_encoding;
    }
  }

  void on_header_impl(Code& /*error*/) override {
    head.keep_alive = keep_alive() && !head.is_old;
    head.expects_continue = head.expects_continue && !head.is_old;
  }

  size_t on_body_impl(Text bytes, Code& /*error*/) override {
    body.append(bytes.data(), bytes.size());
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, Text bytes, Code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_response_impl(int /*status*/, Text /*reason*/, int /*version*/,
                        Code& /*error*/) override {}
  void on_body_init_impl(const boost::optional<uint64_t>& /*size*/, Code& /*error*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, Text /*extensions*/, Code& /*error*/) override {}
  void on_finish_impl(Code& /*error*/) override {}

  size_t max_body_bytes_;
};

RequestReader::RequestReader(size_t max_body_bytes)
    : parser_(std::make_unique<Parser>(max_body_bytes)) {}

RequestReader::~RequestReader() = default;

// Beast gets the head in one piece, since its limit forgets the lines that it has already used.
bool RequestReader::read_head(std::string& input) {
  input.erase(0, input.find_first_not_of("\r\n"));
  if (input.empty()) return false;
  if (input[0] < 'A' || input[0] > 'z') {
    bad_input("the request is not valid HTTP; if it is HTTPS, use http:// or give --tls-cert");
  }
  const std::string_view allowed = std::string_view(input).substr(0, kHeadBytes);
  if (allowed.find("\r\n\r\n") == std::string_view::npos) {
    if (allowed.find("\n\n") != std::string_view::npos) {
      bad_input("the request is not valid HTTP: its lines must end with CR and LF");
    }
    if (allowed.size() < kHeadBytes) return false;
    throw Refusal(431,
                  fmt::format("the headers are larger than the limit of {} bytes", kHeadBytes));
  }
  input.erase(0, parser_->feed(allowed));
  if (!parser_->is_header_done()) bad_input("the request is not valid HTTP");
  return true;
}

bool RequestReader::read_body(std::string& input) {
  std::string_view rest = input;
  while (!done() && !rest.empty()) {
    const size_t used = parser_->feed(rest);
    if (used == 0) break;
    rest.remove_prefix(used);
  }
  input.erase(0, input.size() - rest.size());
  if (!done() && input.size() > kHeadBytes) {
    bad_input("a chunk's header or the trailer is longer than {} bytes", kHeadBytes);
  }
  return done();
}

bool RequestReader::done() const { return parser_->is_done(); }
const RequestHead& RequestReader::head() const { return parser_->head; }
std::string& RequestReader::body() { return parser_->body; }

}  // namespace hearth::http
