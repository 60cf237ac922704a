/* Part of tilewright.h: plans for grouped products with both sides in NVFP4.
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
#ifndef TILEWRIGHT_C_FP4_PLANS_H
#define TILEWRIGHT_C_FP4_PLANS_H

/* NOLINTBEGIN(modernize-*) */
#include "tilewright/c/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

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

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
