// The global functions of Jinja and of transformers.

#include <ctime>

#include "gateway/chat/jinja/call.h"
#include "gateway/chat/jinja/operators.h"
#include "gateway/chat/jinja/printing.h"
#include "gateway/chat/jinja/strings.h"

namespace hearth::jinja {
namespace {

Value range_function(const Call& call) {
  constexpr size_t kSandboxLimit = 100000;
  const auto [first, second, third] = call.bind(1, "", "", "");
  const int64_t stop = second ? second->whole() : first->whole();
  const int64_t step = third ? third->whole() : 1;
  if (step == 0) bad_input("a range's step is zero");
  Items items;
  for (int64_t at = second ? first->whole() : 0; step > 0 ? at < stop : at > stop;) {
    if (items.size() == kSandboxLimit) bad_input("a range has more than {} items", kSandboxLimit);
    items.push_back(Value::integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return call.sequence(Kind::kRange, std::move(items));
}

Value dict_function(const Call& call) {
  if (call.positional.size() > 1) bad_input("'{}' takes one unnamed argument at most", call.name);
  Members members;
  for (const Value& source : call.positional) {
    if (source.is(Kind::kUndefined)) source.mismatch("a dict");
    if (source.is(Kind::kDict)) {
      members = source.members();
      continue;
    }
    const Value list = source.iterate(call.budget());
    for (const Value& item : list.items()) {
      const Value pair = item.iterate(call.budget());
      if (pair.items().size() != 2) bad_input("'{}' needs pairs", call.name);
      set_member(members, pair.items()[0], pair.items()[1], call.budget());
    }
  }
  for (const auto& [key, value] : call.named) set_member(members, key, value, call.budget());
  return Value::dict(std::move(members), call.budget());
}

Value namespace_function(const Call& call) {
  call.runtime.namespaces.push_back(dict_function(call).members());
  return Value::handle(Kind::kNamespace, call.runtime.namespaces.size() - 1);
}

Value raise_function(const Call& call) {
  constexpr size_t kMaxBytes = 1000;  // It has to fit in a status.
  const Text message = to_str(*call.bind(1, "message")[0], call.budget());
  throw Rejection(message.view().substr(0, kMaxBytes));
}

Value strftime_function(const Call& call) {
  const auto [argument] = call.bind(1, "format");
  const Text& format = argument->text();
  const std::string_view view = format.view();
  const time_t now = time(nullptr);
  tm local{};
  localtime_r(&now, &local);
  Text out;
  size_t done = 0;
  for (size_t at = view.find('%'); at != kNowhere; at = view.find('%', done)) {
    out.append(format, done, at);
    const std::string code(view.substr(at, view.substr(at).starts_with("%-") ? 3 : 2));
    // Python answers %f, %z and %Z by itself.
    if (code.size() < 2 ||
        std::string_view("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%").find(code.back()) == kNowhere) {
      bad_input("the time format '{}' is not supported", code);
    }
    call.budget().spend(8);
    std::array<char, 64> field{};
    out.append({field.data(), strftime(field.data(), field.size(), code.c_str(), &local)},
               format.origin_at(at));
    done = at + code.size();
  }
  out.append(format, done, view.size());
  return call.string(std::move(out));
}

Value missing_function(const Call& call) {
  bad_input("the function '{}' is not supported", call.name);
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"dict", dict_function},
    {"namespace", namespace_function},
    {"raise_exception", raise_function},
    {"range", range_function},
    {"strftime_now", strftime_function},
    {"cycler", missing_function},
    {"joiner", missing_function},
    {"lipsum", missing_function},
});

}  // namespace

std::span<const Builtin> functions() { return kFunctions; }

}  // namespace hearth::jinja
