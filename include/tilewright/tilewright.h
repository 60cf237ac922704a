/* The C interface. It is C99, and needs no CUDA header.
 *
 * A function that can fail returns a tw_status, and leaves `out` untouched when it refuses its
 * arguments. On a GPU, an op is queued on `stream` (a cudaStream_t; NULL is the legacy default
 * stream) and does not wait. On the CPU it ignores `stream`, and has finished when it returns.
 *
 * Every struct starts with its own size, which the TW_*_INIT macros fill in. Later releases add
 * fields only at the end, with zero as their default, so compiled callers keep working. Values of
 * enums never change, and travel as int, whose size no compiler option affects. */
#ifndef TILEWRIGHT_TILEWRIGHT_H
#define TILEWRIGHT_TILEWRIGHT_H

/* NOLINTBEGIN(modernize-*) */
#include <stddef.h>
#include <stdint.h>

#include "tilewright/export.h"
#include "tilewright/version.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum tw_status {
  TW_SUCCESS = 0,
  TW_ERROR_VALUE = 1,       /* a wrong shape, value or device, or a null pointer */
  TW_ERROR_TYPE = 2,        /* a wrong dtype */
  TW_ERROR_MEMORY = 3,      /* an allocation failed */
  TW_ERROR_CUDA = 4,        /* a CUDA call failed, or there is no usable GPU */
  TW_ERROR_UNSUPPORTED = 5, /* a request that cannot be met, such as TF32 on float16 */
  TW_ERROR_INTERNAL = 6
} tw_status;

/* The message of this thread's last failure, or "". It lasts until the thread's next failure. */
TW_API const char* tw_last_error(void);

/* "TW_SUCCESS" and so on; "unknown" for another number. */
TW_API const char* tw_status_name(int status);

/* The TILEWRIGHT_VERSION of the library that is loaded. */
TW_API const char* tw_version(void);

/* ---- Tensors ---- */

typedef enum tw_dtype {
  TW_FLOAT32 = 0,
  TW_FLOAT16 = 1,
  TW_BFLOAT16 = 2,
  TW_FLOAT64 = 3,
  TW_INT8 = 4,
  TW_INT16 = 5,
  TW_INT32 = 6,
  TW_INT64 = 7,
  TW_UINT8 = 8,
  TW_UINT16 = 9,
  TW_UINT32 = 10,
  TW_UINT64 = 11,
  TW_BOOL = 12
} tw_dtype;

/* A device is this, or the index of a GPU. */
#define TW_DEVICE_CPU (-1)

/* A view of memory that the caller owns. No pointer in it is kept after a call. */
typedef struct tw_tensor {
  size_t struct_size;
  void* data; /* element (0, ..., 0) */
  int dtype;  /* a tw_dtype */
  int device;
  int rank; /* at most 16 */
  const int64_t* shape;
  const int64_t* strides; /* in elements, of any sign; NULL is row-major with no gaps */
} tw_tensor;

#define TW_TENSOR_INIT(data, dtype, device, rank, shape) \
  {sizeof(tw_tensor), (void*)(data), (dtype), (device), (rank), (shape), NULL}

/* ---- Devices and tiers ---- */

typedef enum tw_tier {
  TW_TIER_NONE = -1, /* for tw_set_tier: no cap */
  TW_TIER_CPU = 0,
  TW_TIER_SIMT = 1,
  TW_TIER_SM80 = 2,
  TW_TIER_SM90 = 3,
  TW_TIER_SM100 = 4,
  TW_TIER_SM120 = 5
} tw_tier;

/* "sm90" and so on; "invalid" for another number. */
TW_API const char* tw_tier_name(int tier);

typedef struct tw_capabilities {
  size_t struct_size;
  char name[256];
  int sm_version; /* 90 for compute capability 9.0; 0 for the CPU */
  int sm_count;
  int64_t total_memory;
  int64_t l2_cache_size;
  int64_t shared_mem_per_block;
  int tensorcore; /* for float32 operands, as TF32 */
  int tensorcore_fp16;
  int tensorcore_bf16;
  int tensorcore_fp4;
  int async_copy;
  int tier; /* the best tw_tier that it can run */
} tw_capabilities;

#define TW_CAPABILITIES_INIT {sizeof(tw_capabilities), "", 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}

/* 1 or 0. When it is 0, tw_get_device_capabilities on GPU 0 fails with the reason. */
TW_API int tw_is_cuda_available(void);
TW_API int tw_cuda_device_count(void);

/* The current GPU if CUDA is available, else TW_DEVICE_CPU. */
TW_API int tw_default_device(int* device);

TW_API int tw_get_device_capabilities(int device, tw_capabilities* capabilities);

/* A typical device of that compute capability, present or not. */
TW_API int tw_capabilities_for_sm(int sm_version, tw_capabilities* capabilities);

/* Sets `count` to the number of tiers, and writes up to `capacity` of them, best first. */
TW_API int tw_available_tiers(int device, int* tiers, int capacity, int* count);

/* Caps this thread's GPU tier until the next call. Fails if the default device cannot run it. */
TW_API int tw_set_tier(int tier);

typedef struct tw_kernel_info {
  size_t struct_size;
  char name[256];
  char type[32]; /* "BF16_MMA", "CPU_BLAS" and so on */
  int tier;
} tw_kernel_info;

#define TW_KERNEL_INFO_INIT {sizeof(tw_kernel_info), "", "", 0}

/* The main kernel of this thread's last op. Before the first, the name is "" and the tier NONE. */
TW_API int tw_last_kernel(tw_kernel_info* kernel);

/* ---- Dense products. A NULL `options` is the defaults. ---- */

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

/* ---- NVFP4, grouped products and mixtures of experts ----
 *
 * An NVFP4 value is e2m1 * block scale * global scale, with one E4M3 block scale for every 16
 * values along the last axis. The dense inputs of a product share one dtype; beside a quantized
 * operand that is float16 or bfloat16, or on the CPU also float32. A NULL `options` is the
 * defaults. */

/* A value is code * block scale * global scale. docs/formats.md has more.
 *
 *              codes                 scales                block_rows x block_cols, the default
 * first TW_NVFP4   E2M1                  E4M3, as uint8        1 x 16 TW_MXFP4   E2M1 E8M0, as
 * uint8        1 x 32 TW_FP8     E4M3                  float32               1 x whole, 1 x 128,
 * 128 x 128, whole x whole TW_INT4    0 to 15, less a zero  float16 or bfloat16   1 x 128, 1 x 64,
 * 1 x 32, 1 x whole */
typedef enum tw_format { TW_NVFP4 = 0, TW_MXFP4 = 1, TW_FP8 = 2, TW_INT4 = 3 } tw_format;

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

/* ---- Plans for grouped products with both sides in NVFP4 ----
 *
 * For group g, e = indices[g] and r < min(rows[g], max_rows):
 *
 *     c[offsets[g] + r] = bfloat16(alphas[e] * a[offsets[g] + r] @ b[e].T)
 *
 * a is [rows, k / 2] and b [matrices, n, k / 2], in bytes; c is [rows, n]. alphas holds the product
 * of the two global scales. The block scales are swizzled: b_scales has a slab for n rows for each
 * matrix, and a_scales one for max_rows rows for each group, counted from the group's first. A
 * group whose index is out of range is skipped.
 *
 * A plan belongs to the GPU that is current when it is created, and takes that GPU's pointers. It
 * takes host pointers instead if it is created under tw_set_tier(TW_TIER_CPU), or on a machine with
 * no NVIDIA GPU. It serves one execute at a time, on any stream. Execute neither allocates on the
 * GPU nor reads from it. */

/* The size of one slab of swizzled scales; 0 unless both sizes are positive. */
TW_API size_t tw_fp4_swizzled_scale_bytes(int rows, int k);

/* Writes a slab for each matrix of `scales`, uint8 [..., N, K / 16], to `out`: contiguous uint8 of
 * any shape, with exactly that many bytes. */
TW_API int tw_fp4_swizzle_scales(const tw_tensor* scales, const tw_tensor* out, void* stream);

typedef struct tw_grouped_fp4_plan tw_grouped_fp4_plan;

/* The sizes are positive, and k is a multiple of 64. After a failure, *plan is NULL. */
TW_API int tw_grouped_fp4_create(int groups, int matrices, int max_rows, int n, int k, void* stream,
                                 tw_grouped_fp4_plan** plan);

/* Gives the rows of a and c, so that a group which does not fit is skipped. Until then, offsets are
 * trusted. */
TW_API int tw_grouped_fp4_set_capacity(tw_grouped_fp4_plan* plan, int64_t rows);

/* Fills a and a_scales for the rows of every group from x, row-major [rows, k] of a floating
 * tw_dtype. global_scales has the global scale of the activations for each matrix. */
TW_API int tw_grouped_fp4_quantize(tw_grouped_fp4_plan* plan, void* stream, const void* x,
                                   int dtype, const float* global_scales, const uint32_t* indices,
                                   const uint32_t* rows, const uint32_t* offsets, void* a,
                                   void* a_scales);

TW_API int tw_grouped_fp4_execute(tw_grouped_fp4_plan* plan, void* stream, const void* a,
                                  const void* a_scales, const void* b, const void* b_scales,
                                  const float* alphas, const uint32_t* indices,
                                  const uint32_t* rows, const uint32_t* offsets, void* c);

/* NULL is allowed. */
TW_API void tw_grouped_fp4_destroy(tw_grouped_fp4_plan* plan);

/* The same for two independent products that share the sizes, the groups and one launch. */
typedef struct tw_paired_grouped_fp4_plan tw_paired_grouped_fp4_plan;

TW_API int tw_paired_grouped_fp4_create(int groups, int matrices, int max_rows, int n, int k,
                                        void* stream, tw_paired_grouped_fp4_plan** plan);
TW_API int tw_paired_grouped_fp4_set_capacity(tw_paired_grouped_fp4_plan* plan, int64_t rows);
TW_API int tw_paired_grouped_fp4_quantize(tw_paired_grouped_fp4_plan* plan, void* stream,
                                          const void* x, int dtype, const float* global_scales,
                                          const uint32_t* indices, const uint32_t* rows,
                                          const uint32_t* offsets, void* a, void* a_scales);
TW_API int tw_paired_grouped_fp4_execute(tw_paired_grouped_fp4_plan* plan, void* stream,
                                         const void* left_a, const void* left_a_scales,
                                         const void* left_b, const void* left_b_scales,
                                         const float* left_alphas, const void* right_a,
                                         const void* right_a_scales, const void* right_b,
                                         const void* right_b_scales, const float* right_alphas,
                                         const uint32_t* indices, const uint32_t* rows,
                                         const uint32_t* offsets, void* left_c, void* right_c);
TW_API void tw_paired_grouped_fp4_destroy(tw_paired_grouped_fp4_plan* plan);

/* ---- Memory-bound ops ---- */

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

/* ---- Attention ---- */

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

/* ---- QR and solvers, with LAPACK's conventions ----
 *
 * The tensors of a call are all float32 or all float64, and k is min(m, n). A result may have any
 * strides and may overlap the inputs. It is written in place if it is column-major (row-major where
 * `right` is set), and otherwise through a scratch copy. A NULL `options` is the defaults. */

typedef struct tw_qr_options {
  size_t struct_size;
  int precision; /* TW_PRECISION_TF32 is faster and rougher; the others are as accurate as LAPACK */
} tw_qr_options;

#define TW_QR_OPTIONS_INIT {sizeof(tw_qr_options), TW_PRECISION_DEFAULT}

/* a and h are [..., m, n], and tau is [..., k]. */
TW_API int tw_geqrf(const tw_tensor* a, const tw_tensor* h, const tw_tensor* tau,
                    const tw_qr_options* options, void* stream);

typedef enum tw_qr_mode {
  TW_QR_REDUCED = 0,  /* q [..., m, k] and r [..., k, n] */
  TW_QR_COMPLETE = 1, /* q [..., m, m] and r [..., m, n] */
  TW_QR_R = 2         /* r [..., k, n] alone; q is ignored, and may be NULL */
} tw_qr_mode;

TW_API int tw_qr(const tw_tensor* a, const tw_tensor* q, const tw_tensor* r, int mode,
                 const tw_qr_options* options, void* stream);

/* out [..., m, k] = the first columns of Q, for h [..., m, n] and tau [..., t], where t <= k. */
TW_API int tw_householder_product(const tw_tensor* h, const tw_tensor* tau, const tw_tensor* out,
                                  void* stream);

typedef struct tw_ormqr_options {
  size_t struct_size;
  int right;     /* c @ Q in place of Q @ c */
  int transpose; /* Q.T in place of Q */
} tw_ormqr_options;

#define TW_ORMQR_OPTIONS_INIT {sizeof(tw_ormqr_options), 0, 0}

/* Multiplies c by the whole Q [..., m, m]. The batch axes of h and c broadcast. */
TW_API int tw_ormqr(const tw_tensor* h, const tw_tensor* tau, const tw_tensor* c,
                    const tw_tensor* out, const tw_ormqr_options* options, void* stream);

typedef struct tw_triangular_options {
  size_t struct_size;
  int lower;         /* the lower triangle is read, in place of the upper */
  int right;         /* out @ r = b in place of r @ out = b */
  int unitriangular; /* the diagonal is taken as 1 */
} tw_triangular_options;

#define TW_TRIANGULAR_OPTIONS_INIT {sizeof(tw_triangular_options), 0, 0, 0}

/* For r [..., n, n]. Batch axes broadcast, and a 1-D b is a vector. */
TW_API int tw_solve_triangular(const tw_tensor* r, const tw_tensor* b, const tw_tensor* out,
                               const tw_triangular_options* options, void* stream);

/* out [..., n, p] is the shortest x that minimises |a @ x - b|, for b [..., m, p]. A b of shape [m]
 * or [..., m] holds vectors. */
TW_API int tw_lstsq(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out, void* stream);

/* The same, but singular values of up to rcond times the largest count as zero. */
TW_API int tw_lstsq_rcond(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out,
                          double rcond, void* stream);

/* ---- Eigenvalues and the SVD ----
 *
 * The rules above hold, but vh is written in place if it is row-major. A matrix that holds a NaN or
 * an infinity gives NaN in every floating result. */

/* The part of a symmetric matrix that is read, with the diagonal. */
typedef enum tw_triangle { TW_TRIANGLE_LOWER = 0, TW_TRIANGLE_UPPER = 1 } tw_triangle;

/* a [..., n, n] = vectors @ diag(values) @ vectors.T, where values [..., n] ascend. */
TW_API int tw_eigh(const tw_tensor* a, const tw_tensor* values, const tw_tensor* vectors,
                   int triangle, void* stream);
TW_API int tw_eigvalsh(const tw_tensor* a, const tw_tensor* values, int triangle, void* stream);

typedef enum tw_svd_mode {
  TW_SVD_REDUCED = 0, /* u [..., m, k] and vh [..., k, n] */
  TW_SVD_FULL = 1     /* u [..., m, m] and vh [..., n, n] */
} tw_svd_mode;

/* a [..., m, n] = u @ diag(s) @ vh, where s [..., k] descends. */
TW_API int tw_svd(const tw_tensor* a, const tw_tensor* u, const tw_tensor* s, const tw_tensor* vh,
                  int mode, void* stream);
TW_API int tw_svdvals(const tw_tensor* a, const tw_tensor* s, void* stream);

/* a [..., m, n] = u @ h, where u [..., m, n] has orthonormal columns, or rows if it is wide, and
 * h [..., n, n] is exactly symmetric and positive semi-definite. */
TW_API int tw_polar(const tw_tensor* a, const tw_tensor* u, const tw_tensor* h, void* stream);

/* out = V diag((max(w, 0) + shift)^p) V.T, from the eigenpairs of a's lower triangle. It is NaN if
 * one of those powers is infinite. */
TW_API int tw_spd_power(const tw_tensor* a, double p, const tw_tensor* out, double shift,
                        void* stream);

/* Singular values of up to atol, or up to rtol times the largest, count as zero. */
typedef struct tw_rank_options {
  size_t struct_size;
  double atol;
  double rtol;   /* TW_DEFAULT_RTOL is max(m, n) eps, or 0 if atol is positive */
  int hermitian; /* a is symmetric, and only its lower triangle is read */
} tw_rank_options;

#define TW_DEFAULT_RTOL (-1.0)
#define TW_RANK_OPTIONS_INIT {sizeof(tw_rank_options), 0.0, TW_DEFAULT_RTOL, 0}

/* out [..., n, m] is the pseudo-inverse of a [..., m, n]. */
TW_API int tw_pinv(const tw_tensor* a, const tw_tensor* out, const tw_rank_options* options,
                   void* stream);

/* out [...] is int64, and is -1 for a matrix that holds a NaN or an infinity. */
TW_API int tw_matrix_rank(const tw_tensor* a, const tw_tensor* out, const tw_rank_options* options,
                          void* stream);

/* a [..., n, n] = factor @ factor.T, or if `upper`, factor.T @ factor. Only that triangle is read.
 * info [...] is int32: 0, or the order of the first leading minor that is not positive definite.
 * Such a matrix is no error of the call, which does not wait for the stream. */
TW_API int tw_cholesky(const tw_tensor* a, const tw_tensor* factor, const tw_tensor* info,
                       int upper, void* stream);

/* Solves a @ out = b, given the factor of a. Batch axes broadcast, and a 1-D b is a vector. */
TW_API int tw_cholesky_solve(const tw_tensor* b, const tw_tensor* factor, const tw_tensor* out,
                             int upper, void* stream);

/* The inverse of a, given its factor. */
TW_API int tw_cholesky_inverse(const tw_tensor* factor, const tw_tensor* out, int upper,
                               void* stream);

/* a [..., m, n] = P @ L @ U in LAPACK's form, with int32 pivots [..., min(m, n)] that count from 1.
 * info [...] is int32: 0, or the index from 1 of the first pivot that is exactly zero. Here and
 * below, such a matrix is no error of the call, which does not wait for the stream. */
TW_API int tw_lu_factor(const tw_tensor* a, const tw_tensor* lu, const tw_tensor* pivots,
                        const tw_tensor* info, void* stream);

/* Solves a @ out = b, or out @ a = b if not `left`, given the factors of a. With `adjoint`, a.T
 * takes the place of a. Batch axes broadcast, and a 1-D b is a vector. */
TW_API int tw_lu_solve(const tw_tensor* lu, const tw_tensor* pivots, const tw_tensor* b,
                       const tw_tensor* out, int left, int adjoint, void* stream);

/* The same from a [..., n, n] itself, whose batch axes info has. A b of a's shape without its last
 * axis holds vectors too. */
TW_API int tw_solve(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out,
                    const tw_tensor* info, int left, void* stream);

/* The inverse of a [..., n, n]. */
TW_API int tw_inv(const tw_tensor* a, const tw_tensor* out, const tw_tensor* info, void* stream);

/* The determinants [...] of a [..., n, n]; or their signs, and the logarithms of their magnitudes.
 */
TW_API int tw_det(const tw_tensor* a, const tw_tensor* out, void* stream);
TW_API int tw_slogdet(const tw_tensor* a, const tw_tensor* sign, const tw_tensor* logabsdet,
                      void* stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
