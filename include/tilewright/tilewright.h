/* The C interface. It is C99, and needs no CUDA header. Include this file, not its parts.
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

#include "tilewright/c/attention.h"
#include "tilewright/c/devices.h"
#include "tilewright/c/fp4_plans.h"
#include "tilewright/c/linalg.h"
#include "tilewright/c/pointwise.h"
#include "tilewright/c/products.h"
#include "tilewright/c/quantized.h"
#include "tilewright/c/tensor.h"

#endif
