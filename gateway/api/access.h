#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Who may call a server, on either port. Plain values.
namespace hearth {

class ApiKeys {
 public:
  // Lets everybody in.
  ApiKeys() = default;

  // Those in the file, one to a line, and the one in HEARTH_API_KEY. It removes that variable, so
  // that workers do not inherit it; call it before any thread starts. A source with no key is bad
  // input, and so is a line that seems to hold more than a key.
  static ApiKeys read(const std::optional<std::filesystem::path>& file);

  bool empty() const { return digests_.empty(); }

  // From the value of an Authorization header, "Bearer KEY", or from an empty one: the number of
  // the caller's key, or nothing if it must be refused.
  std::optional<size_t> identify(std::string_view authorization) const;

 private:
  std::vector<std::string> digests_;  // So that the time of a comparison tells nothing of a key.
};

// In PEM.
struct TlsIdentity {
  // Bad input unless they hold a chain and its private key, with no passphrase.
  static TlsIdentity read(const std::filesystem::path& chain_file,
                          const std::filesystem::path& key_file);

  std::string chain;
  std::string key;
};

// Which requests may reuse each other's prompts. Reuse shows in an answer's counts and in its time.
enum class PrefixSharing { kWithinClient, kWithinKey };

// The origins of web pages and browser extensions that may call over HTTP.
class AllowedOrigins {
 public:
  AllowedOrigins() = default;
  // Each is SCHEME://HOST[:PORT], SCHEME://* or *. Anything else is bad input.
  explicit AllowedOrigins(const std::vector<std::string>& origins);

  bool allows(std::string_view origin) const;

 private:
  std::vector<std::string> origins_;  // As a browser writes them.
};

struct Access {
  ApiKeys keys;
  std::optional<TlsIdentity> tls;
  PrefixSharing prefix_sharing = PrefixSharing::kWithinClient;
  AllowedOrigins origins;
};

}  // namespace hearth
