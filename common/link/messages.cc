#include "common/link/messages.h"

#include <algorithm>

#include "hearth/v1/cpu_worker.pb.h"

namespace hearth {
namespace {

Activation read_activation(const v1::FfnLayer& message) {
  switch (message.activation()) {
    case v1::ACTIVATION_SILU: return Activation::kSilu;
    case v1::ACTIVATION_RELU: return Activation::kRelu;
    case v1::ACTIVATION_GELU_TANH: return Activation::kGeluTanh;
    case v1::ACTIVATION_GELU: return Activation::kGelu;
    case v1::ACTIVATION_FATRELU: return {Activation::kRelu, message.activation_threshold()};
    case v1::ACTIVATION_DRELU: return {Activation::kRelu, 0, true};
    case v1::ACTIVATION_CLAMPED_SILU: return Activation::kClampedSilu;
    default: bad_input("activation {} is not supported", static_cast<int>(message.activation()));
  }
}

void write_activation(const Activation& activation, v1::FfnLayer& message) {
  message.set_activation(activation.on_both ? v1::ACTIVATION_DRELU
                         : activation.threshold != 0
                             ? v1::ACTIVATION_FATRELU
                             : static_cast<v1::Activation>(activation.curve));
  message.set_activation_threshold(activation.threshold);
}

}  // namespace

void write_message(const Tensor& tensor, v1::Tensor& message) {
  if (!tensor.file.empty()) message.set_path(std::filesystem::absolute(tensor.file).string());
  message.set_offset(tensor.offset);
  message.set_type(static_cast<v1::WeightType>(tensor.type));
  message.set_rows(tensor.rows);
  message.set_columns(tensor.columns);
  message.set_column_stride(tensor.column_stride);
  message.set_load_as(static_cast<v1::WeightType>(tensor.load_as));
  message.set_file_size(tensor.stamp.size);
  message.set_file_modified_ns(tensor.stamp.modified_ns);
  message.set_row_step(tensor.run_stride);  // An FFN's runs are single rows.
  if (!tensor.exponents) return;
  v1::Exponents& exponents = *message.mutable_exponents();
  exponents.set_path(std::filesystem::absolute(tensor.exponents->file).string());
  exponents.set_offset(tensor.exponents->offset);
  exponents.set_file_size(tensor.exponents->stamp.size);
  exponents.set_file_modified_ns(tensor.exponents->stamp.modified_ns);
}

Tensor read_message(const v1::Tensor& message) {
  if (message.rows() == 0) return {};
  constexpr uint64_t kMaxSide = 1 << 20;
  Tensor tensor{.file = message.path(),
                .stamp = {message.file_size(), message.file_modified_ns()},
                .offset = message.offset(),
                .type = info(static_cast<WeightType>(message.type())).type,
                .rows = message.rows(),
                .columns = message.columns(),
                .load_as = info(static_cast<WeightType>(message.load_as())).type,
                .column_stride = message.column_stride(),
                .run_rows = message.row_step() > 0 ? 1U : 0U,
                .run_stride = message.row_step()};
  if (const v1::Exponents& apart = message.exponents(); message.has_exponents()) {
    tensor.exponents = {
        apart.path(), {apart.file_size(), apart.file_modified_ns()}, apart.offset()};
  }
  const size_t block =
      std::max(info(tensor.type).block_weights, info(tensor.load_as).block_weights);
  if (tensor.rows > kMaxSide || tensor.columns == 0 || tensor.columns > kMaxSide ||
      tensor.column_stride > 4 * kMaxSide || tensor.columns % block != 0 || tensor.run_stride > 2 ||
      (tensor.exponents && (tensor.type != WeightType::kMXFP4 || tensor.column_stride != 0)) ||
      (!is_float(tensor.type) && tensor.load_as != tensor.type)) {
    bad_input("a tensor of {} by {} is not valid", tensor.rows, tensor.columns);
  }
  if (!tensor.file.empty() && !tensor.lies_in_file()) {
    bad_input("a tensor reaches past the end of {}", tensor.file.string());
  }
  return tensor;
}

void write_message(const Thresholding& thresholding, v1::Thresholding& message) {
  message.set_up_leads(thresholding.up_leads);
  message.mutable_lead_weights()->Add(thresholding.lead_weights.begin(),
                                      thresholding.lead_weights.end());
  message.mutable_down_weights()->Add(thresholding.down_weights.begin(),
                                      thresholding.down_weights.end());
}

Thresholding read_message(const v1::Thresholding& message) {
  return {message.up_leads(),
          {message.lead_weights().begin(), message.lead_weights().end()},
          {message.down_weights().begin(), message.down_weights().end()}};
}

void write_message(const FfnSpec& ffn, std::span<const uint32_t> neurons, v1::FfnLayer& message) {
  write_activation(ffn.activation, message);
  if (ffn.gated()) write_message(ffn.gate, *message.mutable_gate());
  write_message(ffn.up, *message.mutable_up());
  write_message(ffn.down, *message.mutable_down());
  if (ffn.up_bias.present()) write_message(ffn.up_bias, *message.mutable_up_bias());
  message.mutable_neurons()->Add(neurons.begin(), neurons.end());
}

FfnSpec read_message(const v1::FfnLayer& message) {
  FfnSpec ffn{read_activation(message), read_message(message.gate()), read_message(message.up()),
              read_message(message.down()), read_message(message.up_bias())};
  if (!ffn.up.present() || !ffn.down.present())
    bad_input("a layer without up or down is not valid");
  return ffn;
}

void write_message(std::span<const FfnSpec> experts, std::span<const uint32_t> numbers,
                   v1::FfnLayer& message) {
  write_activation(experts[0].activation, message);
  for (size_t i = 0; i < experts.size(); ++i) {
    v1::Expert& expert = *message.add_experts();
    expert.set_number(numbers[i]);
    write_message(experts[i].gate, *expert.mutable_gate());
    write_message(experts[i].up, *expert.mutable_up());
    write_message(experts[i].down, *expert.mutable_down());
    if (!experts[i].gate_bias.present()) continue;
    write_message(experts[i].gate_bias, *expert.mutable_gate_bias());
    write_message(experts[i].up_bias, *expert.mutable_up_bias());
  }
}

std::vector<FfnSpec> read_experts(const v1::FfnLayer& message) {
  std::vector<FfnSpec> experts;
  for (const v1::Expert& expert : message.experts()) {
    experts.push_back({read_activation(message),
                       read_message(expert.gate()),
                       read_message(expert.up()),
                       read_message(expert.down()),
                       read_message(expert.up_bias()),
                       {},
                       read_message(expert.gate_bias())});
  }
  return experts;
}

void write_message(const ColdLayout& layout, v1::SharedMemoryLayout& message) {
  message.set_mailbox(layout.mailbox);
  message.set_commands(layout.commands);
  message.set_results(layout.results);
  message.set_input(layout.input);
  message.set_output(layout.output);
  message.set_selections(layout.selections);
  message.set_lists(layout.lists);
  message.set_list_capacity(layout.list_capacity);
  message.set_command_capacity(layout.command_capacity);
  message.set_weights(layout.weights);
}

ColdLayout read_message(const v1::SharedMemoryLayout& message) {
  return {message.mailbox(), message.commands(),      message.results(),
          message.input(),   message.output(),        message.selections(),
          message.lists(),   message.list_capacity(), message.command_capacity(),
          message.weights()};
}

}  // namespace hearth
