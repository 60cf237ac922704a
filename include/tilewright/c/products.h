/* Part of tilewright.h: dense products. A NULL `options` is the defaults. */
#ifndef TILEWRIGHT_C_PRODUCTS_H
#define TILEWRIGHT_C_PRODUCTS_H

/* NOLINTBEGIN(modernize-*) */
#include "tilewright/c/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tw_precision {
  TW_PRECISION_DEFAULT = 0, /* TF32 if TILEWRIGHT_ALLOW_TF32 is on, else FP32 */
  TW_PRECISION_FP32 = 1,
  TW_PRECISION_TF32X3 = 2,
  TW_PRECISION_TF32 = 3
} tw_precision;

typedef enum tw_activation {
  TW_ACTIVATION_NONE = 0,
  TW_ACTIVATION_RELU = 1,
  TW_ACTIVATION_GELU = 2, /* by erf */
  TW_ACTIVATION_GELU_TANH = 3,
  TW_ACTIVATION_SILU = 4
} tw_activation;

typedef struct tw_matmul_options {
  size_t struct_size;
  int precision; /* a tw_precision */

  /* The rest is for tw_matmul alone. alpha and beta are on the host, and NULL means 1. As in BLAS,
   * a and b are not read if alpha is 0, nor c if beta is. */
  const double* alpha;
  const tw_tensor* c; /* has a's dtype, broadcasts to the result, and may be `out`; or NULL */
  const double* beta; /* only with c */
} tw_matmul_options;

#define TW_MATMUL_OPTIONS_INIT {sizeof(tw_matmul_options), TW_PRECISION_DEFAULT, NULL, NULL, NULL}

typedef struct tw_linear_options {
  size_t struct_size;
  const tw_tensor* bias;     /* [N], or NULL */
  const tw_tensor* residual; /* broadcasts to the result, and may be `out`; or NULL */
  int activation;            /* a tw_activation */
  int precision;             /* a tw_precision */
} tw_linear_options;

#define TW_LINEAR_OPTIONS_INIT \
  {sizeof(tw_linear_options), NULL, NULL, TW_ACTIVATION_NONE, TW_PRECISION_DEFAULT}

/* out = alpha * a @ b + beta * c, by NumPy's shape rules. */
TW_API int tw_matmul(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out,
                     const tw_matmul_options* options, void* stream);

/* out = activation(x @ weight.T + bias) + residual, for x [..., K] and weight [N, K]. */
TW_API int tw_linear(const tw_tensor* x, const tw_tensor* weight, const tw_tensor* out,
                     const tw_linear_options* options, void* stream);

/* tw_linear with TW_ACTIVATION_GELU_TANH. */
TW_API int tw_linear_bias_gelu(const tw_tensor* x, const tw_tensor* weight, const tw_tensor* bias,
                               const tw_tensor* out, const tw_matmul_options* options,
                               void* stream);

/* out = activation(x @ w_gate.T) * (x @ w_up.T), rounded once. */
TW_API int tw_gated_linear(const tw_tensor* x, const tw_tensor* w_gate, const tw_tensor* w_up,
                           const tw_tensor* out, int activation, const tw_matmul_options* options,
                           void* stream);

/* tw_gated_linear with TW_ACTIVATION_GELU_TANH, and with TW_ACTIVATION_SILU. */
TW_API int tw_geglu(const tw_tensor* x, const tw_tensor* w_gate, const tw_tensor* w_up,
                    const tw_tensor* out, const tw_matmul_options* options, void* stream);
TW_API int tw_swiglu(const tw_tensor* x, const tw_tensor* w_gate, const tw_tensor* w_up,
                     const tw_tensor* out, const tw_matmul_options* options, void* stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
