#include "gateway/hub/listing.h"

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/json.h"
#include "gateway/hub/names.h"

namespace hearth::hub {
namespace {

// Text that is not JSON gives a value of no type, which has no members.
Json parse_or_discard(std::string_view text) { return Json::parse(text, nullptr, false); }

std::string text_member(const Json& object, const char* key) {
  const auto member = object.find(key);
  return member != object.end() && member->is_string() ? member->get<std::string>() : "";
}

std::optional<uint64_t> size_member(const Json& object) {
  const auto member = object.find("size");
  if (member == object.end() || !member->is_number_unsigned()) return std::nullopt;
  return member->get<uint64_t>();
}

std::string etag_of(const Json& entry) {
  const auto lfs = entry.find("lfs");
  const bool large = lfs != entry.end() && !lfs->is_null();
  const std::string id = text_member(large ? *lfs : entry, "oid");
  return (large ? is_sha256(id) : is_sha1(id)) ? id : "";
}

}  // namespace

bool has_tokenizer(const Listing& listing) {
  return listing.contains("tokenizer.json") || listing.contains("tokenizer.model") ||
         listing.contains("tekken.json") ||
         (listing.contains("vocab.json") && listing.contains("merges.txt"));
}

std::optional<std::string> parse_commit(std::string_view json) {
  std::string commit = text_member(parse_or_discard(json), "sha");
  if (!is_sha1(commit)) return std::nullopt;
  return commit;
}

bool add_tree_page(std::string_view json, Listing& listing) {
  const Json page = parse_or_discard(json);
  if (!page.is_array()) return false;
  for (const Json& entry : page) {
    const std::string path = text_member(entry, "path");
    if (text_member(entry, "type") != "file" || !is_safe_file_name(path)) continue;
    const std::optional<uint64_t> size = size_member(entry);
    if (!size) return false;
    listing[path] = {*size, etag_of(entry)};
  }
  return true;
}

std::string format_saved_listing(const Listing& listing) {
  Json saved = {{"format_version", 1}, {"files", Json::object()}};
  for (const auto& [path, file] : listing) saved["files"][path]["size"] = file.size;
  return saved.dump();
}

std::optional<Listing> parse_saved_listing(std::string_view json) {
  const Json saved = parse_or_discard(json);
  const auto version = saved.find("format_version");
  const auto files = saved.find("files");
  if (version == saved.end() || *version != 1) return std::nullopt;
  if (files == saved.end() || !files->is_object()) return std::nullopt;
  Listing listing;
  for (const auto& file : files->items()) {
    const std::optional<uint64_t> size = size_member(file.value());
    if (!size) return std::nullopt;
    if (is_safe_file_name(file.key())) listing[file.key()].size = *size;
  }
  return listing;
}

std::set<std::string> read_shard_names(const std::filesystem::path& index) {
  const Json json = read_json_object(index);
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty()) {
    bad_input("{} has no weight_map", index.string());
  }
  std::set<std::string> names;
  for (const Json& name : *map) {
    if (!name.is_string()) bad_input("{} maps a tensor to no file name", index.string());
    names.insert(name.get<std::string>());
  }
  return names;
}

}  // namespace hearth::hub
