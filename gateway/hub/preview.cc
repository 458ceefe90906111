#include "gateway/hub/preview.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "common/model/gguf.h"
#include "gateway/hub/download.h"
#include "gateway/hub/selection.h"

namespace hearth {

struct HubPreview::State {
  State(const hub::ModelName& name, const HubOptions& hub_options)
      : options(hub_options),
        client(options, name.repo),
        cache(options.cache, name.repo),
        commit(client.main_commit(hub::RepoClient::Patience::kRetry)),
        listing(client.list_files(commit)) {}

  hub::Downloader downloader() { return {options, client, cache, commit, listing}; }

  // Most of a header is the vocabulary, which a repository's files share. If the bytes on both
  // sides of that match those of the longest header so far, it is taken from there.
  void borrow_vocabulary(const std::string& path, std::string& head) {
    constexpr size_t kSettingsBytes = size_t{128} << 10, kTableBytes = size_t{512} << 10,
                     kProbeBytes = 4096;
    if (longest_header.size() < 2 * kTableBytes ||
        listing.at(path).size < 2 * longest_header.size())
      return;
    downloader().read_head(path, kSettingsBytes, 0, head);
    const size_t found = longest_header.find(head.substr(kSettingsBytes - kProbeBytes));
    const size_t end = longest_header.size() - kTableBytes;
    if (found == std::string::npos || found + kProbeBytes >= end) return;
    head.append(longest_header, found + kProbeBytes, end - found - kProbeBytes);
    downloader().read_head(path, head.size() + kProbeBytes, 0, head);
    if (!head.ends_with(longest_header.substr(end, kProbeBytes))) head.resize(kSettingsBytes);
  }

  void copy_gguf(const std::string& path, std::ofstream& out) {
    std::string head;
    borrow_vocabulary(path, head);
    const size_t borrowed = head.size();
    const Gguf gguf =
        read_gguf(client.repo() + '/' + path, listing.at(path).size,
                  [&](uint64_t offset, std::span<std::byte> bytes) {
                    const uint64_t end = offset + bytes.size();
                    downloader().read_head(path, end, (end - std::min(end, borrowed)) / 4, head);
                    std::memcpy(bytes.data(), head.data() + offset, bytes.size());
                  });
    for (const auto& [name, entry] : gguf.tensors.entries)
      head.resize(std::min<uint64_t>(head.size(), entry.offset));
    out << head;
    // Opening a model reads these, and no plan depends on their values.
    for (const auto& [name, entry] : gguf.tensors.entries) {
      if (!name.starts_with("rope_") || entry.shape.empty()) continue;
      const std::vector<float> ones(std::min<uint64_t>(entry.shape.back(), 4096), 1);
      out.seekp(static_cast<std::streamoff>(entry.offset))
          .write(reinterpret_cast<const char*>(ones.data()),
                 std::ssize(ones) * std::streamsize{sizeof(float)});
    }
    if (head.size() > longest_header.size()) longest_header = std::move(head);
  }

  // Safetensors start with their header's length. The other files are settings.
  std::string head_of(const std::string& path) {
    constexpr uint64_t kMaxBytes = uint64_t{100} << 20;
    std::string head;
    uint64_t length = listing.at(path).size;
    if (path.ends_with(".safetensors")) {
      downloader().read_head(path, sizeof length, size_t{64} << 10, head);
      std::memcpy(&length, head.data(), sizeof length);
      length = std::min(length, kMaxBytes) + sizeof length;
    }
    if (length > kMaxBytes) bad_input("{}/{} has too large a header", client.repo(), path);
    downloader().read_head(path, length, 0, head);
    return head;
  }

  void write_stand_in(const std::string& path, const std::filesystem::path& target) {
    if (hub::size_on_disk(target) == listing.at(path).size) return;
    std::filesystem::create_directories(target.parent_path());
    std::ofstream out(target, std::ios::binary);
    if (hub::is_gguf_name(path)) {
      copy_gguf(path, out);
    } else {
      out << head_of(path);
    }
    out.close();
    if (!out) fail(ErrorCode::kExhausted, "cannot write {}; set TMPDIR", target.string());
    std::filesystem::resize_file(target, listing.at(path).size);
  }

  const HubOptions& options;
  hub::RepoClient client;
  hub::RepoCache cache;
  std::string commit;
  hub::Listing listing;
  TemporaryFolder folder;
  std::string longest_header;
};

HubPreview::HubPreview(const hub::ModelName& name, const HubOptions& options)
    : state_(std::make_unique<State>(name, options)) {}
HubPreview::~HubPreview() = default;

std::vector<hub::GgufModel> HubPreview::gguf_models() const {
  return hub::is_folder_model(state_->listing) ? std::vector<hub::GgufModel>()
                                               : hub::list_gguf_models(state_->listing);
}

std::filesystem::path HubPreview::stand_in(const std::string& tag, bool with_tokenizer) {
  const std::filesystem::path folder = state_->folder.path() / state_->client.repo();
  const auto write = [&](std::span<const std::string> paths) {
    for (const std::string& path : paths) {
      const bool is_needed = path == "config.json" ||
                             path.find(".safetensors") != std::string::npos ||
                             hub::is_gguf_name(path);
      if (is_needed || with_tokenizer) state_->write_stand_in(path, folder / path);
    }
  };
  std::filesystem::path model =
      hub::gather_model({state_->client.repo(), tag}, state_->listing, folder, false, write);
  if (model == folder) return model;
  if (const auto head =
          hub::choose_mtp_head(model.lexically_relative(folder).string(), state_->listing))
    state_->write_stand_in(*head, model.parent_path() / std::filesystem::path(*head).filename());
  return model;
}

}  // namespace hearth
