#include "device/sm90/tensor_map.hpp"

#include <array>

#include "core/text.hpp"
#include "runtime/cuda_api.hpp"

namespace tilewright::gpu::sm90 {

CUtensorMap make_tensor_map(const Matrix& matrix, MapElement element, std::int64_t rows,
                            std::int64_t cols, std::int64_t outer_batch, std::int64_t inner_batch,
                            int box_rows, int box_bytes) {
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      runtime::driver_function("cuTensorMapEncodeTiled"));

  const cuuint32_t element_bytes = element == MapElement::Bits16 ? 2 : 4;
  const auto type = element == MapElement::Bits16   ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                    : element == MapElement::Bits32 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                    : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;

  std::array<cuuint64_t, 4> sizes{static_cast<cuuint64_t>(cols)};
  std::array<cuuint64_t, 3> strides{};
  const auto set_axis = [&](int axis, std::int64_t size, std::int64_t stride) {
    const bool moves = size > 1 && stride != 0;
    sizes[axis] = moves ? size : 1;
    strides[axis - 1] = moves ? stride * element_bytes : round_up(cols * element_bytes, 16);
  };
  set_axis(1, rows, matrix.row_stride);
  set_axis(2, inner_batch, matrix.inner_stride);
  set_axis(3, outer_batch, matrix.outer_stride);
  const std::array<cuuint32_t, 4> box{box_bytes / element_bytes, static_cast<cuuint32_t>(box_rows),
                                      1, 1};
  const std::array<cuuint32_t, 4> steps{1, 1, 1, 1};

  CUtensorMap map;
  const CUresult status =
      encode(&map, type, 4, matrix.data, sizes.data(), strides.data(), box.data(), steps.data(),
             CU_TENSOR_MAP_INTERLEAVE_NONE,
             box_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
             CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw CudaError(concat("describing a ", rows, " x ", cols, " matrix with row stride ",
                           matrix.row_stride, " to TMA failed with driver error ", int{status}));
  }
  return map;
}

}  // namespace tilewright::gpu::sm90
