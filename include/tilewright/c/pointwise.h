/* Part of tilewright.h: copies, elementwise and row-wise ops, and reductions. */
#ifndef TILEWRIGHT_C_POINTWISE_H
#define TILEWRIGHT_C_POINTWISE_H

/* NOLINTBEGIN(modernize-*) */
#include "tilewright/c/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* out = source, broadcast to out's shape and converted to its dtype, on one device. */
TW_API int tw_copy(const tw_tensor* source, const tw_tensor* out, void* stream);

/* Sets every element of `out`. */
TW_API int tw_fill(const tw_tensor* out, double value, void* stream);

/* Copies `a`, of any dtype, with its last two axes exchanged. */
TW_API int tw_transpose(const tw_tensor* a, const tw_tensor* out, void* stream);

/* From here on, the tensors of a call share one floating dtype, and `out` may overlap any input. */

typedef enum tw_gelu_approximation {
  TW_GELU_TANH = 0,
  TW_GELU_NONE = 1 /* by erf */
} tw_gelu_approximation;

TW_API int tw_gelu(const tw_tensor* x, const tw_tensor* out, int approximate, void* stream);
TW_API int tw_relu(const tw_tensor* x, const tw_tensor* out, void* stream);
TW_API int tw_silu(const tw_tensor* x, const tw_tensor* out, void* stream);
TW_API int tw_exp(const tw_tensor* x, const tw_tensor* out, void* stream);
TW_API int tw_log(const tw_tensor* x, const tw_tensor* out, void* stream);

/* a and b broadcast together. */
TW_API int tw_add(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out, void* stream);
TW_API int tw_sub(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out, void* stream);
TW_API int tw_mul(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out, void* stream);
TW_API int tw_div(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out, void* stream);

/* The scalar is rounded to float, unless the tensors are float64. */
TW_API int tw_add_scalar(const tw_tensor* a, double b, const tw_tensor* out, void* stream);
TW_API int tw_sub_scalar(const tw_tensor* a, double b, const tw_tensor* out, void* stream);
TW_API int tw_mul_scalar(const tw_tensor* a, double b, const tw_tensor* out, void* stream);
TW_API int tw_div_scalar(const tw_tensor* a, double b, const tw_tensor* out, void* stream);
TW_API int tw_scalar_sub(double a, const tw_tensor* b, const tw_tensor* out, void* stream);
TW_API int tw_scalar_div(double a, const tw_tensor* b, const tw_tensor* out, void* stream);

/* out [..., N] += bias [N]. */
TW_API int tw_bias_add_inplace(const tw_tensor* out, const tw_tensor* bias, void* stream);

/* Along the last axis, for x [..., N] and gamma and beta [N]. */
TW_API int tw_layernorm(const tw_tensor* x, const tw_tensor* gamma, const tw_tensor* beta,
                        const tw_tensor* out, double eps, void* stream);

typedef struct tw_rmsnorm_options {
  size_t struct_size;
  double weight_offset;      /* added to the weight before rounding: Gemma's is 1 */
  const tw_tensor* residual; /* NULL, or of x's shape, and added to the result */
} tw_rmsnorm_options;

#define TW_RMSNORM_OPTIONS_INIT {sizeof(tw_rmsnorm_options), 0.0, NULL}

/* out = x / sqrt(mean(x^2) + eps) * weight along the last axis. `options` may be NULL. */
TW_API int tw_rmsnorm(const tw_tensor* x, const tw_tensor* weight, const tw_tensor* out, double eps,
                      const tw_rmsnorm_options* options, void* stream);

/* A negative axis counts from the end. */
TW_API int tw_softmax(const tw_tensor* x, const tw_tensor* out, int64_t axis, void* stream);

typedef struct tw_reduce_options {
  size_t struct_size;
  const int64_t* axes; /* those to reduce; NULL is all of them */
  int axis_count;
  int keepdims; /* whether they stay in `out`, with size 1 */
} tw_reduce_options;

#define TW_REDUCE_OPTIONS_INIT {sizeof(tw_reduce_options), NULL, 0, 0}

/* A NULL `options` is the defaults. tw_max refuses to take the maximum of no elements. */
TW_API int tw_sum(const tw_tensor* x, const tw_tensor* out, const tw_reduce_options* options,
                  void* stream);
TW_API int tw_mean(const tw_tensor* x, const tw_tensor* out, const tw_reduce_options* options,
                   void* stream);
TW_API int tw_max(const tw_tensor* x, const tw_tensor* out, const tw_reduce_options* options,
                  void* stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
