#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "common/base/function_ref.h"

namespace hearth {

// A file that is still on the hub. Valid only during the call that receives it.
struct RemoteFile {
  std::string name;  // owner/name/path, for errors.
  uint64_t size;
  // Fills `out` from `offset` on, or throws. Meant for a header: all that lies before is fetched.
  FunctionRef<void(uint64_t offset, std::span<std::byte> out)> read;
};

struct HubOptions {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;  // Empty if there is nowhere to keep downloads.
  std::string token;            // Sent only to the endpoint's own scheme, host and port.
  bool offline = false;
  std::filesystem::path ca_bundle;  // Empty for the system's certificates.

  // Silence on a connection that counts as a stall.
  std::chrono::milliseconds stall_timeout{30'000};
  // How long a model that is already cached waits to hear of a newer revision.
  std::chrono::milliseconds update_timeout{2'000};
  // Retries in a row that gain no byte. The delay doubles each time, or is what the server asks
  // for, up to the longest. That outlasts the hub's rate limits, which last five minutes.
  int retries = 5;
  std::chrono::milliseconds retry_delay{500};
  std::chrono::milliseconds longest_retry_delay{301'000};
  // The most that one request asks for. The hub's CDN refuses to send a very large file whole.
  uint64_t range_bytes = uint64_t{1} << 30;

  // Skips a folder model's weights.
  bool tokenizer_only = false;
  // If set, called with a hub folder's config.json, cached or new, before any weights download.
  // It throws to refuse the model.
  std::function<void(const std::filesystem::path& config_json)> check_config;
  // The same for a GGUF file that is not cached, or for the first part of a split one.
  std::function<void(const RemoteFile& gguf)> check_gguf;

  // Reads the variables that huggingface_hub reads. Works without HOME.
  static HubOptions from_environment();
};

// MODEL as the user typed it, as a local GGUF file or folder. An existing path is returned as it
// is, but for a folder whose only model is one GGUF; `owner/name` and `owner/name:TAG` are
// downloaded if need be, with progress on stderr. A split GGUF is given as its first part: a link,
// with links to the others beside it. Any number of threads and processes may share one cache.
std::filesystem::path resolve_model(std::string_view model, const HubOptions& options);

// The `mtp-` file that goes with a GGUF model, if there is one: from its repository, which may take
// a download, or else from its folder. `path` is what resolve_model() made of `model`.
std::optional<std::filesystem::path> resolve_mtp_head(std::string_view model,
                                                      const std::filesystem::path& path,
                                                      const HubOptions& options);

}  // namespace hearth
