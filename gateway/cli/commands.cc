#include "gateway/cli/commands.h"

#include <unistd.h>

#include "common/model/gguf.h"
#include "gateway/chat/text_model.h"
#include "gateway/text/text_file.h"

namespace hearth {

HubOptions hub_options() {
  HubOptions hub = HubOptions::from_environment();
  hub.check_config = check_model_config;
  hub.check_gguf = [](const RemoteFile& file) {
    const Gguf header = read_gguf(file.name, file.size, file.read);
    check_gguf_header(header);
    load_text_model(header);
  };
  return hub;
}

LoadOptions locate_model(const CommonArguments& common) {
  common.load.check_cpu_workers();
  common.draft.check();
  LoadOptions options = common.load;
  options.model.source.path = resolve_model(common.model, hub_options());
  return options;
}

LoadOptions locate_either(const CommonArguments& common) {
  const bool synthetic = !common.load.model.source.synthetic_shape.empty();
  if (synthetic != common.model.empty()) bad_input("give either MODEL or --synthetic SHAPE");
  common.load.check_cpu_workers();
  common.draft.check();
  return synthetic ? common.load : locate_model(common);
}

Model open_with_profile(const CommonArguments& common, LoadOptions& options) {
  Model model = open_model(options.model.source);
  choose_profile(common.profile, model, options.model, options.launch.thread_count());
  options.draft = choose_drafter(common.draft, common.model, options.model.source, model);
  return model;
}

SamplingOptions choose_sampling(const CommonArguments& common, const ModelSource& source,
                                const Model& model) {
  return common.sampling.over(source.synthetic_shape.empty()
                                  ? read_model_sampling(source.path, model.vocabulary)
                                  : SamplingOptions());
}

std::optional<ChatTemplateFile> read_chat_template_file(const CommonArguments& common) {
  if (!common.chat_template) return std::nullopt;
  return ChatTemplateFile::read(*common.chat_template);
}

std::string read_text_argument(const std::string& file) {
  return read_text_file(file == "-" ? "/dev/stdin" : file);
}

std::optional<std::string> read_prompt(const PromptArguments& prompt) {
  return prompt.file ? read_text_argument(*prompt.file) : prompt.text;
}

void print(std::string_view text) { write_all(STDOUT_FILENO, text, "to stdout"); }

}  // namespace hearth
