#include "common/model/mtp_head.h"

#include "common/base/error.h"
#include "common/model/parts.h"

namespace hearth {
namespace {

// Stems, after `prefix`. The last three may be missing, and the model's own then serve.
struct MtpNames {
  std::string prefix, layer_prefix;
  std::string_view join, embedding_norm, hidden_norm, output_norm, embedding, output;
};

std::optional<MtpNames> find_mtp_names(const ModelConfig& config, const TensorShards& shards) {
  const Family& family = config.family;
  if (!family.has_mtp) return std::nullopt;
  const std::string next = layer_prefix(config, config.layers);
  const auto qwen = [](const std::string& prefix) {
    return MtpNames{
        prefix, prefix + "layers.0.", "fc", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"};
  };
  // As in GGUF, and in GLM's and Qwen's folders.
  for (const MtpNames& names : {MtpNames{next + "nextn.", next, "eh_proj", "enorm", "hnorm",
                                         "shared_head_norm", "embed_tokens", "shared_head_head"},
                                MtpNames{next, next, "eh_proj", "enorm", "hnorm",
                                         "shared_head.norm", "embed_tokens", "shared_head.head"},
                                qwen("mtp."), qwen("model.mtp.")}) {
    if (shards.contains(fmt::format("{}{}.weight", names.prefix, names.join))) return names;
  }
  return std::nullopt;
}

Model head_without_layer(const Model& model) {
  return {.architecture = model.architecture,
          .width = model.width,
          .vocabulary = model.vocabulary,
          .context_limit = model.context_limit,
          .norm_epsilon = model.norm_epsilon,
          .ropes = model.ropes,
          .embedding = model.embedding,
          .output_norm = model.output_norm,
          .output = model.output_head()};
}

}  // namespace

bool holds_mtp_head(const ModelConfig& config, const TensorShards& shards) {
  return find_mtp_names(config, shards).has_value();
}

Model assemble_mtp_head(ModelConfig config, TensorShards& shards, const Model& model) {
  const std::optional<MtpNames> names = find_mtp_names(config, shards);
  if (!names) bad_input("{} has no MTP head", shards.origin);
  config.vocabulary = static_cast<int64_t>(model.vocabulary);
  check_config(config);
  if (!model.may_have_mtp_head || config.layers != std::ssize(model.layers) ||
      static_cast<size_t>(config.width) != model.width ||
      static_cast<size_t>(config.head_width) != model.ropes[0].head_width) {
    bad_input("{} is the MTP head of another model: a {} of {} layers and a width of {}",
              shards.origin, config.architecture, config.layers, config.width);
  }
  Model head = head_without_layer(model);
  const auto take = [&](const std::string& name, TensorShape shape) {
    return head.stored.emplace_back(shards.take(name, shape));
  };
  const auto has = [&](const std::string& name) { return shards.contains(name); };
  // Its layer is one of full attention, whatever the pattern of the others.
  config.delta_net.reset();
  config.window = {};
  config.rotated = {};
  head.layers = {
      assemble_layer(config, Parts(config, take, has, names->layer_prefix), config.layers)};

  const Parts parts(config, take, has, names->prefix);
  const size_t width = model.width;
  MtpSpec& spec = head.mtp.emplace(
      MtpSpec{parts.table(names->join, width, 2 * width), parts.norm(names->embedding_norm, width),
              parts.norm(names->hidden_norm, width), !parts.has(names->embedding, "weight"),
              !parts.has(names->output, "weight")});
  if (parts.has(names->output_norm, "weight"))
    head.output_norm = parts.norm(names->output_norm, width);
  if (!spec.shares_embedding)
    head.embedding = parts.table(names->embedding, model.vocabulary, width);
  if (!spec.shares_output) head.output = parts.table(names->output, model.vocabulary, width);
  head.embedding.may_have_unset_rows = true;
  return head;
}

Model make_synthetic_mtp_head(const Model& model) {
  if (!model.may_have_mtp_head) bad_input("models of this shape have no MTP head");
  Model head = head_without_layer(model);
  head.layers = {model.layers.back()};
  head.mtp = {{.type = model.embedding.type, .rows = model.width, .columns = 2 * model.width},
              model.output_norm,
              model.output_norm};
  return head;
}

}  // namespace hearth
