#include "gemm/cpu/encoded.hpp"

#include "cpu/parallel.hpp"
#include "formats/cpu/decode.hpp"

namespace tilewright::cpu {
namespace {

constexpr std::int64_t kElementsPerThread = 1 << 16;

}  // namespace

template <class T>
Panel<T> decode_panel(const Matrix& matrix, DType dtype, const Encoding& encoding,
                      const Window& window, T* buffer) {
  const Block dense{matrix.data, dtype, 0, 0, matrix.row_stride, matrix.col_stride};
  parallel_for(window.rows, ceil_div(kElementsPerThread, window.cols), [&](auto begin, auto end) {
    for (auto index = begin; index < end; ++index) {
      std::int64_t row = window.row + index;
      if (encoding.source_rows != nullptr) row = encoding.source_rows[row];
      T* to = buffer + index * window.cols;
      if (!encoding.scales.quantized()) {
        load_row(dense, row, window.col, window.cols, to);
      } else if constexpr (std::is_same_v<T, float>) {
        decode_row({matrix, encoding.scales, encoding.k}, {0, row, window.col}, window.cols, to);
      }
    }
  });
  const auto cols = static_cast<int>(window.cols);
  return {buffer, static_cast<int>(window.rows), cols, cols};
}

template Panel<float> decode_panel(const Matrix&, DType, const Encoding&, const Window&, float*);
template Panel<double> decode_panel(const Matrix&, DType, const Encoding&, const Window&, double*);

}  // namespace tilewright::cpu
