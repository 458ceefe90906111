#include "gateway/cli/commands.h"

#include <unistd.h>

#include "common/model/gguf.h"
#include "gateway/chat/text_model.h"
#include "gateway/hub/hub.h"
#include "gateway/text/text_file.h"

namespace hearth {

WorkerOptions locate_model(const CommonArguments& common) {
  common.workers.check_cpu_workers();
  WorkerOptions options = common.workers;
  HubOptions hub = HubOptions::from_environment();
  hub.check_config = check_model_config;
  hub.check_gguf = [](const RemoteFile& file) {
    const Gguf header = read_gguf(file.name, file.size, file.read);
    check_gguf_header(header);
    load_text_model(header);
  };
  options.source.path = resolve_model(common.model, hub);
  return options;
}

WorkerOptions locate_either(const CommonArguments& common) {
  const bool synthetic = !common.workers.source.synthetic_shape.empty();
  if (synthetic != common.model.empty()) bad_input("give either MODEL or --synthetic SHAPE");
  common.workers.check_cpu_workers();
  return synthetic ? common.workers : locate_model(common);
}

Model open_with_profile(const CommonArguments& common, WorkerOptions& options) {
  Model model = open_model(options.source);
  choose_profile(common.profile, model, options);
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
