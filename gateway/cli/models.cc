// pull, list and rm.

#include <unistd.h>

#include <iostream>
#include <map>

#include "common/base/ascii.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/size_text.h"
#include "gateway/cli/commands.h"
#include "gateway/hub/cached_models.h"
#include "gateway/text/unicode.h"

namespace hearth {
namespace {

// The one that holds the most bytes.
std::string_view main_type_of(const Model& model) {
  std::map<WeightType, size_t> bytes;
  for (const Tensor& tensor : model.stored) bytes[tensor.type] += tensor.bytes();
  return info(std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })
                  ->first)
      .name;
}

bool is_confirmed() {
  std::cerr << "Delete? [y/N] ";
  std::string answer;
  std::getline(std::cin, answer);
  if (isatty(STDIN_FILENO) == 0 || !std::cin) std::cerr << '\n';
  answer = lower_case(hub::trim(answer));
  return answer == "y" || answer == "yes";
}

}  // namespace

void pull_command(const CommonArguments& common) {
  const ModelSource source{.path = resolve_model(common.model, hub_options())};
  // With any MTP head, so that a later run needs no network.
  choose_drafter({.drafters = {"auto"}}, common.model, source, open_model(source));
  print((common.json ? Json{{"path", printable(source.path.string())}}.dump()
                     : source.path.string()) +
        "\n");
}

void list_command(const CommonArguments& common) {
  const std::filesystem::path cache = HubOptions::from_environment().cache;
  const std::vector<hub::CachedModel> cached = hub::list_cached_models(cache);
  size_t width = 4;
  for (const hub::CachedModel& each : cached) width = std::max(width, each.name.size());
  const auto row = [&](std::string_view name, std::string_view size, std::string_view type,
                       std::string_view architecture, std::string_view profile) {
    return fmt::format("{:{}}  {:>10}  {:8}  {:14}  {}\n", name, width, size, type, architecture,
                       profile);
  };
  std::string table = row("NAME", "SIZE", "TYPE", "ARCHITECTURE", "PROFILE");
  Json models = Json::array();
  for (const hub::CachedModel& each : cached) {
    try {
      const Model model = open_model({.path = each.path});
      const bool has_profile = has_cached_profile(model, common.load.launch.thread_count());
      table += row(each.name, size_text(each.bytes), main_type_of(model), model.architecture,
                   has_profile           ? "yes"
                   : model.has_experts() ? "needs none"
                                         : "no");
      models.push_back({{"name", each.name},
                        {"bytes", each.bytes},
                        {"type", main_type_of(model)},
                        {"architecture", model.architecture},
                        {"profiled", has_profile},
                        {"path", printable(each.path.string())}});
    } catch (const Error& error) {
      log::debug("{}: {}", each.name, error.what());
    }
  }
  if (common.json || !models.empty())
    print(common.json ? Json{{"models", models}}.dump() + "\n" : table);
  if (models.empty())
    log::info("there are no models in {}; `hearth pull OWNER/NAME` downloads one", cache.string());
  if (models.size() < cached.size())
    log::info("{} more in the cache are incomplete, or not for Hearth; HEARTH_LOG=debug says why",
              cached.size() - models.size());
}

void remove_command(const CommonArguments& common, bool asks) {
  const std::optional<hub::ModelName> name = hub::parse_model_name(common.model);
  if (!name)
    bad_input("'{:.200}' is not owner/name or owner/name:TAG; rm deletes only downloads",
              common.model);
  if (name->tag.empty() && !common.model.ends_with(name->repo) &&
      !common.model.ends_with(name->repo + "/"))
    bad_input("that address names no GGUF model; to delete the whole repository, give {}",
              name->repo);
  const std::filesystem::path cache = HubOptions::from_environment().cache;
  const hub::Removal removal = hub::plan_removal(cache, *name);
  std::string notice = fmt::format("This frees {}, by deleting:\n", size_text(removal.bytes));
  for (const std::filesystem::path& path : removal.shown)
    notice += fmt::format("  {}\n", printable(path.string()));
  for (const hub::CachedModel& each : removal.models)
    notice += fmt::format("    with {}\n", printable(each.name));
  std::cerr << notice;
  if (asks && !is_confirmed())
    fail(ErrorCode::kCancelled, "nothing was deleted; answer y, or give --yes");
  removal.carry_out();
  log::info("deleted {}", common.model);
}

}  // namespace hearth
