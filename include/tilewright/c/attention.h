/* Part of tilewright.h: attention. */
#ifndef TILEWRIGHT_C_ATTENTION_H
#define TILEWRIGHT_C_ATTENTION_H

/* NOLINTBEGIN(modernize-*) */
#include "tilewright/c/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Zero or NULL leaves each of these out. */
typedef struct tw_attention_options {
  size_t struct_size;
  int causal;                  /* the last query sees the last key */
  const double* scale;         /* of the scores, instead of 1 / sqrt(D) */
  int64_t window;              /* a query's latest keys, its own included; it implies `causal` */
  double softcap;              /* a score s becomes softcap tanh(s / softcap) */
  const tw_tensor* sinks;      /* [Hq]: one more logit in each softmax, with no value */
  const tw_tensor* kv_lengths; /* [B], int32 or int64: where each sequence's keys end */
  const tw_tensor* kv_starts;  /* and where they begin */
} tw_attention_options;

#define TW_ATTENTION_OPTIONS_INIT {sizeof(tw_attention_options), 0, NULL, 0, 0.0, NULL, NULL, NULL}

/* out = softmax(scale q @ k.T) @ v, for q and out [B, Hq, T, D], and k and v [B, Hkv, S, D]. Hq is
 * a multiple of Hkv, and D is at most 256. A NULL `options` is the defaults. */
TW_API int tw_attention(const tw_tensor* q, const tw_tensor* k, const tw_tensor* v,
                        const tw_tensor* out, const tw_attention_options* options, void* stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
