#include <algorithm>
#include <array>
#include <cmath>

#include "common/base/size_text.h"
#include "gateway/tools/plan_report.h"

namespace hearth {
namespace {

constexpr std::string_view kPageStyle = R"(
:root { color-scheme: light dark; --ink: #1d2330; --faint: #5b6475; --line: #d9dde5; --paper: #fff;
  --hot: #d1491f; --cold: #2563b8; --other: #3d8b5f; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --faint: #a0a8b8; --line: #39404e;
  --paper: #161a22; --hot: #f47b4d; --cold: #62a0f0; --other: #63c08d; } }
body { margin: 2rem auto; max-width: 46rem; padding: 0 1rem; font: 16px/1.5 system-ui, sans-serif;
  color: var(--ink); background: var(--paper); }
h1 { font-size: 1.5rem; margin-bottom: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 2.2rem 0 0; }
p { margin: .3rem 0 .8rem; color: var(--faint); }
table { border-collapse: collapse; width: 100%; }
th, td { padding: .3rem 0; border-bottom: 1px solid var(--line); text-align: left; font-weight: 400; }
td { text-align: right; font-weight: 600; font-variant-numeric: tabular-nums; }
svg { width: 100%; height: auto; font-size: 13px; fill: var(--faint); }
.grid { stroke: var(--line); }
polyline { fill: none; stroke: currentColor; stroke-width: 2.5; stroke-linejoin: round; }
rect, circle { fill: currentColor; }
rect { shape-rendering: crispEdges; }
.dashed { stroke-dasharray: 5 5; stroke-width: 1.5; }
.hot { color: var(--hot); } .cold { color: var(--cold); } .other { color: var(--other); }
)";

constexpr double kPageWidth = 720;
constexpr double kPlotLeft = 60;
constexpr double kPlotWidth = 630;

std::string escaped(std::string_view text) {
  std::string out;
  for (const char letter : printable(text)) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    out += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return out;
}

std::string svg(std::string_view label, double height, std::string_view content) {
  return fmt::format(R"(<svg role="img" aria-label="{}" viewBox="0 0 {} {:.0f}">{}</svg>)"
                     "\n",
                     label, kPageWidth, height, content);
}

std::string svg_text(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     text);
}

// Two axes from zero, with round ticks.
class LineChart {
 public:
  using Points = std::vector<std::pair<double, double>>;

  LineChart(double max_x, double max_y, std::string_view x_label, std::string_view y_label)
      : max_x_(max_x), max_y_(std::ceil(max_y / tick(max_y)) * tick(max_y)) {
    for (int i = 0; i * tick(max_y) <= max_y_ * 1.001; ++i) {
      const double at = y(i * tick(max_y));
      content_ += fmt::format(R"(<line class="grid" x1="{}" x2="{}" y1="{:.1f}" y2="{:.1f}"/>)",
                              kPlotLeft, kPlotLeft + kPlotWidth, at, at);
      content_ += svg_text(kPlotLeft - 8, at + 4, "end", fmt::format("{:g}", i * tick(max_y)));
    }
    for (int i = 0; i * tick(max_x) <= max_x * 1.001; ++i) {
      content_ +=
          svg_text(x(i * tick(max_x)), y(0) + 20, "middle", fmt::format("{:g}", i * tick(max_x)));
    }
    content_ += svg_text(kPlotLeft + kPlotWidth / 2, y(0) + 42, "middle", x_label) +
                svg_text(0, 14, "start", y_label);
  }

  void add_line(std::string_view style, const Points& points) {
    content_ += fmt::format(R"(<polyline class="{}" points=")", style);
    for (const auto& [across, up] : points)
      content_ += fmt::format("{:.1f},{:.1f} ", x(across), y(up));
    content_ += R"("/>)";
  }

  void add_dot(double across, double up) {
    content_ +=
        fmt::format(R"(<circle class="hot" cx="{:.1f}" cy="{:.1f}" r="6"/>)", x(across), y(up));
  }

  std::string finish(std::string_view label) const { return svg(label, y(0) + 50, content_); }

 private:
  static double tick(double range) {
    const double unit = std::pow(10, std::floor(std::log10(range / 3)));
    return unit * (range / unit > 15 ? 5 : range / unit > 7 ? 2 : 1);
  }
  double x(double value) const { return kPlotLeft + kPlotWidth * value / max_x_; }
  double y(double value) const { return 290 - 260 * value / max_y_; }

  double max_x_, max_y_;
  std::string content_;
};

std::string summary_table(const PlanReport& report) {
  const Plan& plan = report.plan;
  std::string rows;
  const auto add = [&](std::string_view name, const std::string& value) {
    rows += fmt::format("<tr><th>{}</th><td>{}</td></tr>\n", name, value);
  };
  const auto add_speed = [&](std::string_view name, double speed) {
    add(name, fmt::format("{:.1f} tokens/s", speed));
  };
  add_speed(fmt::format("Hearth at quality {}, predicted", info(plan.options.model.quality).name),
            report.forecast.hearth);
  if (plan.model.has_experts()) {
    add_speed("Whole layers' experts on the CPU, predicted", report.forecast.layer_split);
    add("Slots for experts",
        fmt::format("{} of {}, expected to serve {:.0f}% of the picks", plan.split.expert_slots,
                    plan.all_experts(), 100 * report.forecast.hit_share));
  } else {
    add_speed(plan.uses_cuda() ? "Layer split, predicted" : "Every neuron, predicted",
              report.forecast.layer_split);
    add("Hot neurons", fmt::format("{:.0f}%, with {:.0f}% of the firing",
                                   100.0 * plan.hot_neurons() / plan.model.neurons(),
                                   100 * report.prediction.hot_share_of_firing));
  }
  if (plan.uses_cuda()) add_speed("FFN on the CPU, predicted", report.forecast.ffn_on_cpu);
  add("VRAM and RAM", size_text(plan.vram_bytes()) + " and " + size_text(plan.ram_bytes));
  add("Layers with attention on the GPU",
      fmt::format("{} of {}", plan.gpu_layers(), plan.model.layers.size()));
  return "<table>\n" + rows + "</table>\n";
}

std::string activation_section(const PlanReport& report) {
  const std::string title = "<h2>Activation curve</h2>\n";
  LineChart chart(100, 100, "% of the neurons, the busiest first", "% of all firing");
  chart.add_line("dashed", {{0, 0}, {100, 100}});
  if (report.firing_curve.empty()) {
    return title +
           "<p>This model has no profile, so every neuron counts the same. <code>hearth "
           "prepare</code> measures the real curve.</p>\n" +
           chart.finish("Activation curve");
  }
  LineChart::Points points;
  for (const double share : report.firing_curve) points.emplace_back(points.size(), 100 * share);
  chart.add_line("hot", points);
  chart.add_dot(100.0 * report.plan.hot_neurons() / report.plan.model.neurons(),
                100 * report.prediction.hot_share_of_firing);
  return title +
         fmt::format(
             "<p>In calibration, the busiest quarter of the neurons did {:.0f}% of the firing. The "
             "dot is this "
             "plan, and the dashed line a random placement.</p>\n",
             100 * report.firing_curve[25]) +
         chart.finish("Activation curve");
}

std::string hit_section(const PlanReport& report) {
  const auto percent_held = [&](size_t slots) { return 100.0 * slots / report.plan.all_experts(); };
  LineChart chart(100, 100, "% of the experts that have a slot", "expected % of the picks");
  chart.add_line("dashed", {{0, 0}, {100, 100}});
  LineChart::Points points;
  for (const SpeedForecast& point : report.by_budget)
    points.emplace_back(percent_held(point.expert_slots), 100 * point.hit_share);
  chart.add_line("hot", points);
  chart.add_dot(percent_held(report.forecast.expert_slots), 100 * report.forecast.hit_share);
  return "<h2>Hit share</h2>\n<p>The router's picks whose expert is on the GPU. The dot is this "
         "plan, and the dashed line a random placement.</p>\n" +
         chart.finish("Hit share against slots");
}

std::string layer_row(const PlanReport::Layer& layer, double top, double height) {
  constexpr double kMapWidth = 512;  // Whole units for each run, or seams would show.
  const std::vector<float> firing = layer.firing.empty() ? std::vector<float>{0.6F} : layer.firing;
  std::string row;
  const auto add = [&](std::string_view style, double from, double to, float rate) {
    if (to <= from) return;
    row += fmt::format(
        R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.2f}" height="{:.1f}" opacity="{:.2f}"/>)",
        style, kPlotLeft + kMapWidth * from, top, kMapWidth * (to - from), height - 1,
        0.12 + 0.88 * std::sqrt(rate));
  };
  for (size_t run = 0; run < firing.size(); ++run) {
    const double from = static_cast<double>(run) / firing.size();
    const double to = static_cast<double>(run + 1) / firing.size();
    add("hot", from, std::min(to, layer.hot_share), firing[run]);
    add("cold", std::max(from, layer.hot_share), to, firing[run]);
  }
  constexpr std::array<std::string_view, 3> kSelectorNames = {"all", "predictor", "threshold"};
  return row +
         svg_text(kPlotLeft + kMapWidth + 8, top + height - 3, "start",
                  layer.on_gpu ? "GPU" : "CPU") +
         svg_text(kPlotLeft + kMapWidth + 48, top + height - 3, "start",
                  kSelectorNames[static_cast<size_t>(layer.selector)]);
}

std::string map_section(const PlanReport& report) {
  constexpr double kRowHeight = 15;
  std::string content;
  for (size_t i = 0; i < report.layers.size(); ++i) {
    content += svg_text(kPlotLeft - 8, (i + 1) * kRowHeight - 3, "end", std::to_string(i)) +
               layer_row(report.layers[i], i * kRowHeight, kRowHeight) + "\n";
  }
  return "<h2>Hot and cold neurons, by layer</h2>\n"
         "<p><b class=hot>Hot</b> neurons are the GPU worker's, and <b class=cold>cold</b> ones "
         "the CPU worker's. "
         "A stronger colour fires more often. On the right: where attention runs, and the "
         "selector.</p>\n" +
         svg("Hot and cold neurons by layer", report.layers.size() * kRowHeight + 2, content);
}

std::string speed_section(const PlanReport& report) {
  const auto gib = [](size_t bytes) { return std::ldexp(static_cast<double>(bytes), -30); };
  double fastest = report.forecast.hearth;
  for (const SpeedForecast& point : report.by_budget)
    fastest = std::max({fastest, point.hearth, point.layer_split, point.ffn_on_cpu});
  const size_t most = report.by_budget.back().budget;
  LineChart chart(gib(most), fastest, "VRAM budget, GiB", "predicted tokens/s");
  for (const auto& [style, speed] : {std::pair("other", &SpeedForecast::ffn_on_cpu),
                                     {"cold", &SpeedForecast::layer_split},
                                     {"hot", &SpeedForecast::hearth}}) {
    LineChart::Points points;
    for (const SpeedForecast& point : report.by_budget)
      points.emplace_back(gib(point.budget), point.*speed);
    chart.add_line(style, points);
  }
  chart.add_dot(gib(std::min(most, report.forecast.budget)), report.forecast.hearth);
  return fmt::format(
             "<h2>Speed against VRAM</h2>\n<p>Predicted at {:.0f} GB/s on the {}, up to where the "
             "whole model fits: "
             "<b class=hot>Hearth</b>, {}. The dot is this plan.</p>\n",
             report.speeds.gpu / 1e9, escaped(report.charted_card),
             report.plan.model.has_experts()
                 ? "<b class=cold>whole layers' experts</b> on the CPU, and <b class=other>every "
                   "expert</b> there"
                 : "a <b class=cold>layer split</b>, and the <b class=other>FFN on the CPU</b>. "
                   "The last two read every neuron") +
         chart.finish("Predicted speed against VRAM");
}

}  // namespace

std::string plan_page(const PlanReport& report) {
  const std::string title = "Hearth's plan for " + escaped(report.model_name);
  return fmt::format(
      "<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n"
      "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n"
      "<title>{0}</title>\n<style>{1}</style>\n<h1>{0}</h1>\n"
      "<p>{2}. Speeds are predictions for decoding one sequence, not "
      "measurements.</p>\n{3}{4}{5}</html>\n",
      title, kPageStyle, escaped(report.hardware), summary_table(report),
      report.plan.model.has_experts() ? hit_section(report)
                                      : activation_section(report) + map_section(report),
      speed_section(report));
}

}  // namespace hearth
