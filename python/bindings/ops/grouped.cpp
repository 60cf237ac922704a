// Grouped products, and the mixture-of-experts layer that is made of them.
#include "tilewright/grouped.hpp"

#include "entry.hpp"
#include "tilewright/moe.hpp"

namespace tilewright::entries {
namespace {

RowGroups read_groups(OpCall& call) {
  return {call.input("indices"), call.input("rows"), call.input("offsets")};
}

// What follows is `out`. Without one, the rows of no group must be given a value.
GroupedOptions read_options(OpCall& call) {
  return {.max_rows = call.optional(&OpCall::integer, "max_rows"),
          .zero_other_rows = call.next_is_absent()};
}

void grouped_linear_entry(OpCall& call) {
  const Operand x = call.dense_or_quantized("x");
  const Operand weights = call.dense_or_quantized("weights");
  const RowGroups groups = read_groups(call);
  const GroupedOptions options = read_options(call);
  const TensorView& out = call.output(grouped_linear_shape(x, weights), result_dtype(x));
  call.run([&](StreamRef stream) { grouped_linear(x, weights, groups, out, options, stream); });
}

void paired_grouped_linear_entry(OpCall& call) {
  const Operand x_left = call.dense_or_quantized("x_left");
  const Operand w_left = call.dense_or_quantized("w_left");
  const Operand x_right = call.dense_or_quantized("x_right");
  const Operand w_right = call.dense_or_quantized("w_right");
  const RowGroups groups = read_groups(call);
  const GroupedOptions options = read_options(call);
  const PairedShapes shapes = paired_grouped_linear_shapes(x_left, w_left, x_right, w_right);
  const TensorView& left = call.output(shapes.left, result_dtype(x_left), "out[0]");
  const TensorView& right = call.output(shapes.right, result_dtype(x_right), "out[1]");
  call.run([&](StreamRef stream) {
    paired_grouped_linear(x_left, w_left, x_right, w_right, groups, left, right, options, stream);
  });
}

MoeOptions plain_options(OpCall& call) {
  return {.activation = call.activation("activation"),
          .quantize_activations = call.flag("quantize_activations")};
}

MoeOptions biased_options(OpCall& call) {
  return {.gate_bias = call.optional(&OpCall::input, "gate_bias"),
          .up_bias = call.optional(&OpCall::input, "up_bias"),
          .down_bias = call.optional(&OpCall::input, "down_bias"),
          .swiglu_limit = call.optional(&OpCall::number, "swiglu_limit"),
          .residual = call.optional(&OpCall::input, "residual")};
}

template <MoeOptions (*kReadOptions)(OpCall&)>
void moe_entry(OpCall& call) {
  const TensorView& x = call.input("x");
  const Operand gate = call.calibrated_weight("w_gate");
  const Operand up = call.calibrated_weight("w_up");
  const Operand down = call.calibrated_weight("w_down");
  const TensorView& ids = call.input("expert_ids");
  const TensorView& weights = call.input("expert_weights");
  const MoeOptions options = kReadOptions(call);
  const TensorView& out = call.output(moe_shape(x, gate, up, down, ids, weights), x.dtype);
  call.run([&](StreamRef stream) { moe(x, gate, up, down, ids, weights, out, options, stream); });
}

constexpr Entry kEntries[] = {
    {"grouped_linear", grouped_linear_entry},
    {"paired_grouped_linear", paired_grouped_linear_entry},
    {"moe", moe_entry<plain_options>},
    {"biased_moe", moe_entry<biased_options>},
};

}  // namespace

std::span<const Entry> grouped() { return kEntries; }

}  // namespace tilewright::entries
