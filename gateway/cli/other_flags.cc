#include "gateway/cli/other_flags.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "common/base/error.h"

namespace hearth {
namespace {

struct OtherFlag {
  std::array<std::string_view, 3> names;
  std::string_view advice;
};

constexpr auto kOtherFlags = std::to_array<OtherFlag>({
    {{"-ngl", "--n-gpu-layers", "--gpu-layers"},
     "Hearth fills the GPU by itself; limit that with --vram-budget 6G, or use none with --device "
     "host"},
    {{"--n-cpu-moe", "-ncmoe"},
     "Hearth keeps the busiest experts on the GPU by itself; limit that with --vram-budget 6G"},
    {{"--cpu-moe", "-cmoe"}, "--hot-fraction 0 keeps all experts on the CPU"},
    {{"-ot", "--override-tensor"},
     "Hearth places the weights by itself; see `hearth plan`, --vram-budget and --hot-fraction"},
    {{"-hf", "--hf-repo"}, "give the name as MODEL, as in owner/name:Q4_K_M"},
    {{"-md", "--model-draft"}, "use --draft MODEL"},
    {{"--ctx-size"}, "use --ctx"},
    {{"-ctk", "-ctv"}, "use --kv-type"},
    {{"-np"}, "use --parallel"},
    {{"--host", "--port"}, "use --http HOST:PORT"},
    {{"-fa", "--flash-attn", "--jinja"}, "Hearth needs no such flag; leave it out"},
});

}  // namespace

void refuse_flags_of_others(std::span<char* const> arguments) {
  std::string_view before;
  for (const std::string_view argument : arguments) {
    if (argument == "--") return;
    const bool is_text = before == "-p" || before == "--prompt" || before == "--system";
    const std::string_view name = argument.substr(0, argument.find('='));
    for (const OtherFlag& flag : kOtherFlags) {
      if (!is_text && !name.empty() && std::ranges::count(flag.names, name) > 0)
        bad_input("{} is llama.cpp's flag: {}", name, flag.advice);
    }
    before = argument;
  }
}

}  // namespace hearth
