/* Part of tilewright.h: statuses, the version and tensors. */
#ifndef TILEWRIGHT_C_TENSOR_H
#define TILEWRIGHT_C_TENSOR_H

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

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
