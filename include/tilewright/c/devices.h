/* Part of tilewright.h: devices and tiers. */
#ifndef TILEWRIGHT_C_DEVICES_H
#define TILEWRIGHT_C_DEVICES_H

/* NOLINTBEGIN(modernize-*) */
#include "tilewright/c/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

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

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
