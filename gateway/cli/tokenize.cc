#include <fmt/format.h>

#include "common/base/json.h"
#include "gateway/chat/text_model.h"
#include "gateway/cli/commands.h"
#include "gateway/hub/hub.h"

namespace hearth {

void tokenize_command(const CommonArguments& common, const PromptArguments& prompt, bool special) {
  const std::optional<std::string> text = read_prompt(prompt);
  if (!text) bad_input("give the text with -p TEXT or -f FILE");
  HubOptions hub = HubOptions::from_environment();
  hub.tokenizer_only = true;
  const std::vector<TokenId> ids =
      load_text_model(resolve_model(common.model, hub)).tokenizer.encode(*text, {special, special});
  print(common.json ? Json{{"tokens", ids}}.dump() + "\n"
                    : fmt::format("{}\n", fmt::join(ids, " ")));
}

}  // namespace hearth
