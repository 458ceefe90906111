#include "gateway/api/http/page.h"

#include "gateway/api/http/json_body.h"
#include "gateway/tools/breakdown.h"

namespace hearth::http {
namespace {

constexpr std::string_view kHtml =
#include "page.html.inc"
    ;
constexpr std::string_view kStyle =
#include "page.css.inc"
    ;
constexpr std::string_view kScript =
#include "page.js.inc"
    ;

// The browser then runs no script but the page's own, and fetches nothing from elsewhere.
constexpr const char* kPageHeaders =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; connect-src "
    "'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'\r\n"
    "X-Content-Type-Options: nosniff\r\nCache-Control: no-cache\r\n";

// A digit for each cell.
ReplyJson write_map(const UsageMap& map) {
  ReplyJson rows = ReplyJson::array();
  for (const UsageMap::Row& row : map.rows()) {
    std::string hot, use;
    for (size_t i = 0; i < row.hot.size(); ++i) {
      hot += row.hot[i] ? '1' : '0';
      use += static_cast<char>('0' + row.use[i]);
    }
    rows.push_back({{"experts", row.has_experts}, {"hot", hot}, {"use", use}});
  }
  return rows;
}

}  // namespace

std::optional<Reply> find_page_file(std::string_view path) {
  if (path == "/") return Reply{200, std::string(kHtml), kPageHeaders, "text/html; charset=utf-8"};
  if (path == "/page.css")
    return Reply{200, std::string(kStyle), kPageHeaders, "text/css; charset=utf-8"};
  if (path == "/page.js")
    return Reply{200, std::string(kScript), kPageHeaders, "text/javascript; charset=utf-8"};
  return std::nullopt;
}

void LiveFigures::Window::advance(const EngineStats::Phase& now) {
  if (now.tokens == start.tokens) return;
  latest = now.since(start);
  start = now;
}

Reply LiveFigures::reply(const Service& service) {
  constexpr double kWindowSeconds = 0.4;
  ServedModel& model = service.model();
  const EngineStats stats = model.loaded.engine().stats();
  if (!since_advance_ || since_advance_->seconds() >= kWindowSeconds) {
    prefill_.advance(stats.prefill);
    decode_.advance(stats.decode);
    since_advance_.emplace();
  }
  const EngineStats::Phase& recent = decode_.latest;
  const Breakdown breakdown = recent.tokens > 0 ? break_down(recent, {1, 1}) : Breakdown();
  ReplyJson processes = ReplyJson::array();
  for (const Breakdown::Component& part : breakdown.components)
    processes.push_back({{"name", part.name},
                         {"busy_seconds", part.busy_seconds},
                         {"wait_seconds", part.wait_seconds}});
  const Plan& plan = model.loaded.plan();
  return {.body = write_body({{"model", model.name},
                              {"device", plan.uses_cuda() ? plan.card.name : "host"},
                              {"running_requests", stats.running},
                              {"waiting_requests", stats.waiting},
                              {"generated_tokens", stats.generated_tokens},
                              {"drafted_tokens", stats.decode.drafted_tokens},
                              {"accepted_tokens", stats.decode.accepted_tokens},
                              {"decode_tokens_per_s", recent.tokens_per_second()},
                              {"prefill_tokens_per_s", prefill_.latest.tokens_per_second()},
                              {"gpu_load_share", recent.gpu_load_share()},
                              {"processes", processes},
                              {"bottleneck", breakdown.bottleneck},
                              {"layers", write_map(model.loaded.usage())}}),
          .headers = "Cache-Control: no-store\r\n"};
}

}  // namespace hearth::http
