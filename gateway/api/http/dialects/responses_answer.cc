#include <array>
#include <ctime>
#include <utility>

#include "gateway/api/http/dialects/block_answer.h"
#include "gateway/api/http/dialects/responses.h"

namespace hearth::http {
namespace {

// By the kind of a block.
struct ItemNames {
  const char* id_prefix;
  const char* event;  // Of its text.
};
constexpr auto kItemNames = std::to_array<ItemNames>({{"rs_", "response.reasoning_text"},
                                                      {"msg_", "response.output_text"},
                                                      {"fc_", "response.function_call_arguments"}});

class ResponseAnswer final : public BlockAnswer {
 public:
  ResponseAnswer(Service& service, Query query, bool streams, OrderedJson settings)
      : BlockAnswer(service, std::move(query), streams, true), settings_(std::move(settings)) {}

  std::string failure_event(const Failure& failure) override {
    OrderedJson failed = response("failed");
    failed["error"] = {{"code", failure.status == 429 ? "rate_limit_exceeded" : "server_error"},
                       {"message", failure.message}};
    emit("response.failed", {{"response", failed}});
    return take_events();
  }

 private:
  void on_start() override {
    for (const char* type : {"response.created", "response.in_progress"})
      emit(type, {{"response", response("in_progress")}});
  }

  void on_open() override {
    OrderedJson added = item(last(), "in_progress");
    if (added.contains("content")) added["content"] = OrderedJson::array();
    emit("response.output_item.added", {{"output_index", last()}, {"item", added}});
    if (!is_call()) emit_for_item("response.content_part.added", {{"part", part(blocks().back())}});
  }

  void on_growth(const std::string& text) override { emit_text(".delta", {{"delta", text}}); }

  void on_close() override {
    const Block& block = blocks().back();
    emit_text(".done", is_call() ? OrderedJson{{"name", block.name}, {"arguments", block.text}}
                                 : OrderedJson{{"text", block.text}});
    if (!is_call()) emit_for_item("response.content_part.done", {{"part", part(block)}});
    emit("response.output_item.done",
         {{"output_index", last()}, {"item", item(last(), final_status())}});
  }

  void on_end() override {
    emit(fmt::format("response.{}", final_status()), {{"response", whole()}});
  }

  OrderedJson whole() const override {
    OrderedJson object = response(final_status());
    for (size_t index = 0; index < blocks().size(); ++index)
      object["output"].push_back(item(index, index == last() ? final_status() : "completed"));
    if (is_cut()) object["incomplete_details"] = {{"reason", "max_output_tokens"}};
    const Usage total = usage();
    object["usage"] = {{"input_tokens", total.prompt_tokens},
                       {"input_tokens_details",
                        {{"cached_tokens", total.cost.cached_tokens}, {"cache_write_tokens", 0}}},
                       {"output_tokens", total.completion_tokens},
                       {"output_tokens_details", {{"reasoning_tokens", total.reasoning_tokens}}},
                       {"total_tokens", total.prompt_tokens + total.completion_tokens}};
    return object;
  }

  size_t last() const { return blocks().size() - 1; }
  bool is_call() const { return blocks().back().kind == Block::Kind::kCall; }
  bool is_cut() const { return completion().finish() == FinishReason::kLength; }
  const char* final_status() const { return is_cut() ? "incomplete" : "completed"; }
  const ItemNames& names(size_t index) const {
    return kItemNames[static_cast<size_t>(blocks()[index].kind)];
  }
  std::string item_id(size_t index) const {
    return fmt::format("{}{}_{}", names(index).id_prefix, id_, index);
  }

  OrderedJson response(std::string_view status) const {
    OrderedJson object = {{"id", "resp_" + id_},    {"object", "response"},
                          {"created_at", created_}, {"status", status},
                          {"model", model_name()},  {"output", OrderedJson::array()},
                          {"error", nullptr},       {"incomplete_details", nullptr},
                          {"usage", nullptr},       {"store", false}};
    object.update(settings_);
    return object;
  }

  static OrderedJson part(const Block& block) {
    if (block.kind == Block::Kind::kReasoning)
      return {{"type", "reasoning_text"}, {"text", block.text}};
    return {{"type", "output_text"}, {"text", block.text}, {"annotations", OrderedJson::array()}};
  }

  OrderedJson item(size_t index, std::string_view status) const {
    const Block& block = blocks()[index];
    OrderedJson object = {{"id", item_id(index)}, {"status", status}};
    if (block.kind == Block::Kind::kCall) {
      object.update({{"type", "function_call"},
                     {"call_id", block.call_id},
                     {"name", block.name},
                     {"arguments", block.text}});
      return object;
    }
    object.update(block.kind == Block::Kind::kText
                      ? OrderedJson{{"type", "message"}, {"role", "assistant"}}
                      : OrderedJson{{"type", "reasoning"}, {"summary", OrderedJson::array()}});
    object["content"].push_back(part(block));
    return object;
  }

  void emit(std::string_view type, const OrderedJson& members) {
    OrderedJson data = {{"type", type}, {"sequence_number", sequence_++}};
    data.update(members);
    send(data);
  }

  void emit_for_item(std::string_view type, OrderedJson members) {
    members.update({{"item_id", item_id(last())}, {"output_index", last()}});
    if (!is_call()) members["content_index"] = 0;
    emit(type, members);
  }

  void emit_text(const char* suffix, OrderedJson members) {
    if (blocks().back().kind == Block::Kind::kText) members["logprobs"] = OrderedJson::array();
    emit_for_item(std::string(names(last()).event) + suffix, std::move(members));
  }

  const OrderedJson settings_;
  const std::string id_ = random_id("");
  const std::time_t created_ = std::time(nullptr);
  size_t sequence_ = 0;
};

}  // namespace

std::unique_ptr<Answer> make_response_answer(Service& service, Query query, bool streams,
                                             OrderedJson settings) {
  return std::make_unique<ResponseAnswer>(service, std::move(query), streams, std::move(settings));
}

}  // namespace hearth::http
