#include "gateway/cli/commands.h"

#include <unistd.h>

#include "gateway/hub/hub.h"
#include "gateway/text/text_file.h"

namespace hearth {

WorkerOptions locate_model(const CommonArguments& common) {
  WorkerOptions options = common.workers;
  HubOptions hub = HubOptions::from_environment();
  hub.check_config = check_model_config;
  options.source.path = resolve_model(common.model, hub);
  return options;
}

WorkerOptions locate_either(const CommonArguments& common) {
  const bool synthetic = !common.workers.source.synthetic_shape.empty();
  if (synthetic != common.model.empty()) bad_input("give either MODEL or --synthetic SHAPE");
  return synthetic ? common.workers : locate_model(common);
}

Model open_with_profile(const CommonArguments& common, WorkerOptions& options) {
  Model model = open_model(options.source);
  choose_profile(common.profile, model, options);
  return model;
}

std::string read_text_argument(const std::string& file) {
  return read_text_file(file == "-" ? "/dev/stdin" : file);
}

std::optional<std::string> read_prompt(const PromptArguments& prompt) {
  return prompt.file ? read_text_argument(*prompt.file) : prompt.text;
}

void print(std::string_view text) { write_all(STDOUT_FILENO, text, "to stdout"); }

}  // namespace hearth
