// Attention.
#include "tilewright/attention.hpp"

#include "entry.hpp"

namespace tilewright::entries {
namespace {

void attention_entry(OpCall& call) {
  const TensorView& q = call.input("q");
  const TensorView& k = call.input("k");
  const TensorView& v = call.input("v");
  const AttentionOptions options{.causal = call.flag("causal"),
                                 .scale = call.optional(&OpCall::number, "scale"),
                                 .window = call.optional(&OpCall::integer, "window"),
                                 .softcap = call.optional(&OpCall::number, "softcap"),
                                 .sinks = call.optional(&OpCall::input, "sinks"),
                                 .kv_lengths = call.optional(&OpCall::input, "kv_lengths"),
                                 .kv_starts = call.optional(&OpCall::input, "kv_starts")};
  const TensorView& out = call.output(q.shape, q.dtype);
  call.run([&](StreamRef stream) { tilewright::attention(q, k, v, out, options, stream); });
}

constexpr Entry kEntries[] = {{"attention", attention_entry}};

}  // namespace

std::span<const Entry> attention() { return kEntries; }

}  // namespace tilewright::entries
