/* Part of tilewright.h: quantized formats, grouped products and mixtures of experts.
 *
 * The dense inputs of a product share one dtype; beside a quantized operand that is float16 or
 * bfloat16, or on the CPU also float32. A NULL `options` is the defaults. */
#ifndef TILEWRIGHT_C_QUANTIZED_H
#define TILEWRIGHT_C_QUANTIZED_H

/* NOLINTBEGIN(modernize-*) */
#include "tilewright/c/products.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A value is code * block scale * global scale. Each format lists its codes, its scales, and its
 * blocks as block_rows x block_cols, the default first. */
typedef enum tw_format {
  TW_NVFP4 = 0, /* E2M1; E4M3, as uint8; 1 x 16 */
  TW_MXFP4 = 1, /* E2M1; E8M0, as uint8; 1 x 32 */
  TW_FP8 = 2,   /* E4M3; float32; 1 x whole, 1 x 128, 128 x 128 or whole x whole */
  TW_INT4 = 3   /* 0 to 15, less a zero point; float16 or bfloat16; 1 x 128, 64, 32 or whole */
} tw_format;

/* A side of a block that is all of its axis. */
#define TW_BLOCK_WHOLE (-1)

/* Matrices [..., N, K], dense or quantized. The global and the input scale are float32, and
 * broadcast to the leading axes [...]. They are on the device of `values`, or have rank 0 and are
 * on the CPU. */
typedef struct tw_operand {
  size_t struct_size;
  /* Dense; or uint8 [..., N, K / 2], the even k in the low nibble; or in FP8, uint8 [..., N, K]. */
  const tw_tensor* values;
  const tw_tensor* scales;       /* NULL if dense; or [..., blocks along N, blocks along K] */
  const tw_tensor* global_scale; /* NULL is 1 */
  const tw_tensor* input_scale;  /* of a weight, for tw_moe_options; or NULL */
  int format;                    /* a tw_format */
  int64_t block_rows;            /* both 0 for the format's default */
  int64_t block_cols;
  const tw_tensor* zero_points; /* of TW_INT4: uint8 from 0 to 16, shaped as `scales`; NULL is 8 */
} tw_operand;

#define TW_DENSE_INIT(values) {sizeof(tw_operand), (values), NULL, NULL, NULL, 0, 0, 0, NULL}
#define TW_QUANTIZED_INIT(packed, scales, global_scale) \
  {sizeof(tw_operand), (packed), (scales), (global_scale), NULL, TW_NVFP4, 0, 0, NULL}

typedef struct tw_quantize_options {
  size_t struct_size;
  int use_global_scale; /* out's global_scale is read: in TW_NVFP4, or TW_FP8 with one block */
  int64_t least_error;  /* a block of TW_NVFP4 takes the scale of least squared error */
} tw_quantize_options;

#define TW_QUANTIZE_OPTIONS_INIT {sizeof(tw_quantize_options), 0, 0}

/* Rounds x to out's format: to nearest even, with saturation. In TW_NVFP4, a matrix's global scale
 * is its largest finite magnitude / 2688, or 1 if that is 0; in the others it is 1, and may be
 * NULL. A NaN or an infinity becomes NaN, and in a 4-bit format so does the rest of its block. */
TW_API int tw_quantize(const tw_tensor* x, const tw_operand* out,
                       const tw_quantize_options* options, void* stream);

TW_API int tw_dequantize(const tw_operand* q, const tw_tensor* out, void* stream);

/* tw_linear and tw_gated_linear, where x, the weights or both may be quantized. */
TW_API int tw_quantized_linear(const tw_operand* x, const tw_operand* weight, const tw_tensor* out,
                               const tw_linear_options* options, void* stream);
TW_API int tw_quantized_gated_linear(const tw_operand* x, const tw_operand* w_gate,
                                     const tw_operand* w_up, const tw_tensor* out, int activation,
                                     const tw_matmul_options* options, void* stream);

typedef struct tw_grouped_options {
  size_t struct_size;
  int64_t max_rows;    /* longer groups are cut to this; 0 is no limit */
  int zero_other_rows; /* otherwise rows of no group are left alone */
} tw_grouped_options;

#define TW_GROUPED_OPTIONS_INIT {sizeof(tw_grouped_options), 0, 0}

/* out[offsets[g] + r] = x[offsets[g] + r] @ weights[indices[g]].T for r < rows[g], where x is
 * [R, K], weights is [E, N, K], and the three vectors are int32, uint32 or int64. A group whose
 * index is out of range, or whose rows do not fit in x, is skipped. */
TW_API int tw_grouped_linear(const tw_operand* x, const tw_operand* weights,
                             const tw_tensor* indices, const tw_tensor* rows,
                             const tw_tensor* offsets, const tw_tensor* out,
                             const tw_grouped_options* options, void* stream);

/* Two such products with the same groups. */
TW_API int tw_paired_grouped_linear(const tw_operand* x_left, const tw_operand* w_left,
                                    const tw_operand* x_right, const tw_operand* w_right,
                                    const tw_tensor* indices, const tw_tensor* rows,
                                    const tw_tensor* offsets, const tw_tensor* out_left,
                                    const tw_tensor* out_right, const tw_grouped_options* options,
                                    void* stream);

typedef struct tw_moe_options {
  size_t struct_size;
  int activation; /* a tw_activation */

  /* Rounds the input of each expert's products to NVFP4, or for FP8 weights to FP8: under the
   * weight's input_scale, or else as tw_quantize would round each row alone. */
  int quantize_activations;

  /* Each may be NULL, and has x's dtype. The biases are [E, I], [E, I] and [E, H]. `residual` is
   * added to the result, and may be `out`. */
  const tw_tensor* gate_bias;
  const tw_tensor* up_bias;
  const tw_tensor* down_bias;
  const tw_tensor* residual;

  /* Unless it is 0, the gate is gpt-oss's (u + 1) g sigmoid(1.702 g), where g = min(gate, limit)
   * and u = clamp(up, -limit, limit). The activation must be SiLU. */
  float swiglu_limit;
} tw_moe_options;

#define TW_MOE_OPTIONS_INIT \
  {sizeof(tw_moe_options), TW_ACTIVATION_SILU, 0, NULL, NULL, NULL, NULL, 0}

/* out [T, H] = the weighted sum of the gated MLPs of each token's experts, for x [T, H], w_gate and
 * w_up [E, I, H], w_down [E, H, I], and expert_ids and expert_weights (float32) [T, top_k]. An id
 * out of range adds nothing. */
TW_API int tw_moe(const tw_tensor* x, const tw_operand* w_gate, const tw_operand* w_up,
                  const tw_operand* w_down, const tw_tensor* expert_ids,
                  const tw_tensor* expert_weights, const tw_tensor* out,
                  const tw_moe_options* options, void* stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
