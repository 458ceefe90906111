#include "gateway/tools/eval.h"

#include <cmath>

#include "common/base/log.h"
#include "gateway/cli/commands.h"
#include "gateway/cli/plan_json.h"
#include "gateway/tools/prepare/passages.h"
#include "gateway/tools/work_progress.h"
#include "gateway/workers/worker_group.h"

namespace hearth {
namespace {

constexpr size_t kDefaultWindow = 512;

// Consecutive parts of the text, which overlap by a token if the model puts none before them.
std::vector<Passage> cut_windows(const TokenizedText& text, size_t predictions, size_t context) {
  const size_t unpredicted = text.opening.empty() ? 1 : 0;
  const size_t each = context + 1 - std::min(context, std::max<size_t>(text.opening.size(), 1));
  predictions =
      std::min(predictions, text.tokens.size() - std::min(text.tokens.size(), unpredicted));
  std::vector<Passage> windows;
  for (size_t first = 0; first < predictions; first += each) {
    windows.push_back(text.passage(first, std::min(each, predictions - first) + unpredicted));
  }
  return windows;
}

std::string share_text(double share) {
  return std::isnan(share) ? "an unknown share" : fmt::format("{:.1f}%", 100 * share);
}

}  // namespace

void eval_command(const CommonArguments& common, const EvalArguments& arguments) {
  const std::string words = read_text_argument(arguments.text_file);
  LoadOptions options = locate_model(common);
  const Model model = open_with_profile(common, options);
  if (options.model.profile && !common.profile.quality &&
      options.model.quality == Quality::kExact) {
    log::info(
        "this model runs `exact` by default; --quality balanced or fast measures its profile");
  }
  if (options.plan.context == 0)
    options.plan.context = std::min(kDefaultWindow, model.context_limit);
  options.plan.sequences = 2;
  const TokenizedText text(load_text_model(options.model.source.path).tokenizer, words,
                           model.vocabulary);
  const std::vector<Passage> windows =
      cut_windows(text, arguments.tokens, options.plan.context_for(model));
  if (windows.empty())
    bad_input("{} is too short: it has no token to predict", arguments.text_file);

  const auto workers = start_workers(options, model, {});
  const Plan& plan = workers->plan();
  log::info("{}", plan.summary());
  const EvalResult result = [&] {
    WorkProgress progress(count_tokens(windows) - windows.size());
    progress.begin("evaluating");
    return evaluate(*workers, plan, windows, [&](size_t tokens) { progress.advance(tokens); });
  }();
  double hot_share = 0;
  for (const Placement::Layer& layer : plan.placement.layers)
    hot_share += static_cast<double>(layer.hot.size()) / model.neurons();
  if (model.has_experts()) hot_share = plan.hot_expert_share();
  if (common.json) {
    Json json = describe_plan(plan);
    json.update(describe_load(result.decode));
    json.update({{"tokens", result.tokens},
                 {"perplexity", result.perplexity},
                 {"exact_perplexity", result.exact_perplexity},
                 {"mean_kl", result.mean_kl},
                 {"top1_agreement", result.top1_agreement},
                 {"ffn_bytes_share", result.ffn_bytes_share},
                 {"fired_share", result.fired_share},
                 {"random_load_share", hot_share}});
    return print(json.dump() + "\n");
  }
  const QualityInfo& quality = info(options.model.quality);
  print(fmt::format("quality     {}, over {} tokens\n", quality.name, result.tokens));
  print(fmt::format("mean KL     {:.4f}, of a budget of {}\n", result.mean_kl, quality.kl_budget));
  print(fmt::format("perplexity  {:.3f}, and {:.3f} for exact\n", result.perplexity,
                    result.exact_perplexity));
  print(fmt::format("top token   the same {:.1f}% of the time\n", 100 * result.top1_agreement));
  print(fmt::format("FFN         {} of its bytes read, {} of its neurons fired\n",
                    share_text(result.ffn_bytes_share), share_text(result.fired_share)));
  if (model.has_experts())
    return print(fmt::format("experts     {}\n", expert_load_text(result.decode)));
  print(fmt::format("GPU worker  {} of the firing; random neurons would have {:.1f}%\n",
                    share_text(result.decode.gpu_load_share()), 100 * hot_share));
}

}  // namespace hearth
