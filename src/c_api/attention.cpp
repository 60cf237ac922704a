// The C form of attention.hpp.
#include "tilewright/attention.hpp"

#include "c_api/guard.hpp"

using tilewright::c_api::Arguments;
using tilewright::c_api::guard;

int tw_attention(const tw_tensor* q, const tw_tensor* k, const tw_tensor* v, const tw_tensor* out,
                 const tw_attention_options* options, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    tilewright::AttentionOptions converted;
    if (options != nullptr) {
      const auto& given = in.sized("options", options);
      converted.causal = given.causal != 0;
      if (given.scale != nullptr) converted.scale = *given.scale;
      if (given.window != 0) converted.window = given.window;
      if (given.softcap != 0) converted.softcap = given.softcap;
      if (given.sinks != nullptr) converted.sinks = in.tensor("sinks", given.sinks);
      if (given.kv_lengths != nullptr) {
        converted.kv_lengths = in.tensor("kv_lengths", given.kv_lengths);
      }
      if (given.kv_starts != nullptr) converted.kv_starts = in.tensor("kv_starts", given.kv_starts);
    }
    attention(in.tensor("q", q), in.tensor("k", k), in.tensor("v", v), in.tensor("out", out),
              converted, stream);
  });
}
