// Applies the reflectors of a border in one pass over the matrix, at the pace of memory.
//
// A CTA copies a few whole columns to shared memory in the source's own order, whatever its
// alignment. Each warp then reflects four of them, a row in each lane.
#include "device/launch.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/shared.cuh"
#include "linalg/qr/cuda/patch.cuh"

namespace tilewright::householder {
namespace {

namespace ptx = gpu::ptx;

static_assert(kBorder == 4, "a row of V is a quad");

template <class T, int kCols>
class BorderTile {
 public:
  static constexpr int kThreads = kCols / 4 * 32;

  TW_DEVICE explicit BorderTile(const Border<T>& border)
      : border_(border),
        matrix_(blockIdx.x / ceil_div(border.cols, kCols)),
        first_col_(blockIdx.x % ceil_div(border.cols, kCols) * kCols),
        rows_(border.rest.padded ? round_up(border.rows, 4) : border.rows),
        pitch_(border_pitch(border.rows)),
        v_(ptx::dynamic_shared<Quad<T>, 16>()),
        columns_(&v_[pitch_][0]) {}

  TW_DEVICE void load() const {
    const Matrices<T> source = border_.source.from(matrix_, 0, first_col_);
    const auto copy = [&](int col, int first_row, int row_step) {
      const int rows = first_col_ + col < border_.cols ? border_.rows : 0;
      for (int row = first_row; row < rows_; row += row_step) {
        ptx::copy_whole_async<sizeof(T)>(ptx::shared_address(&columns_[col * pitch_ + row]),
                                         row < rows ? &source(row, col) : source.data, row < rows);
      }
    };
    if (source.col_stride == 1) {
      copy(threadIdx.x % kCols, threadIdx.x / kCols, kThreads / kCols);
    } else {
      for (int c = 0; c < 4; ++c) copy(4 * warp_index() + c, lane_index(), 32);
    }
    ptx::commit_copies();

    const Window<T> v{border_.v.from(matrix_), border_.rows, kBorder};
    for (int row = threadIdx.x; row < rows_; row += kThreads) {
      v_[row] = {v.read_reflector(row, 0), v.read_reflector(row, 1), v.read_reflector(row, 2),
                 v.read_reflector(row, 3)};
    }
  }

  // c -= V T.T V.T c
  TW_DEVICE void reflect() const {
    const Matrices<T> t = border_.t.from(matrix_);
    Quad<T> t_column;
#pragma unroll
    for (int i = 0; i < kBorder; ++i) t_column[i] = t(i, lane_index() % kBorder);
    ptx::wait_copies<0>(0);
    __syncthreads();

    const T* const own = columns_ + 4 * warp_index() * pitch_;
    T dots[4 * kBorder] = {};
    for (int row = lane_index(); row < rows_; row += 32) {
      const Quad<T> v = v_[row];
#pragma unroll
      for (int i = 0; i < 4 * kBorder; ++i)
        dots[i] = fma(own[i / kBorder * pitch_ + row], v[i % kBorder], dots[i]);
    }
    T dot = reduce_scatter<1>(dots);
    dot += __shfl_xor_sync(kAllLanes, dot, 16);
    T weight = 0;
#pragma unroll
    for (int i = 0; i < kBorder; ++i)
      weight = fma(__shfl_sync(kAllLanes, dot, i, kBorder), t_column[i], weight);
    T weights[4 * kBorder];
#pragma unroll
    for (int i = 0; i < 4 * kBorder; ++i) weights[i] = __shfl_sync(kAllLanes, weight, i);

    const int col = first_col_ + 4 * warp_index();
    const auto finish = [&](int row, T& out, std::int64_t col_stride) {
      const Quad<T> v = v_[row];
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        T value = own[c * pitch_ + row];
#pragma unroll
        for (int j = 0; j < kBorder; ++j) value = fma(-v[j], weights[c * kBorder + j], value);
        if (col + c < border_.cols) (&out)[c * col_stride] = value;
      }
    };
    // The top goes apart, so that the other stores fill whole sectors.
    const Matrices<T> top = border_.top.from(matrix_, 0, col);
    const Matrices<T> rest = border_.rest.from(matrix_, 0, col);
    if (lane_index() < kBorder) finish(lane_index(), top(lane_index()), top.col_stride);
    for (int row = lane_index(); row < rows_ - kBorder; row += 32)
      finish(kBorder + row, rest(row), rest.col_stride);
  }

 private:
  const Border<T>& border_;
  unsigned matrix_;
  int first_col_;
  int rows_;  // with the zeros that pad them
  int pitch_;
  Quad<T>* v_;
  T* columns_;
};

template <class T, int kCols>
__global__ void __launch_bounds__(BorderTile<T, kCols>::kThreads)
    border_kernel(const __grid_constant__ Border<T> border) {
  const BorderTile<T, kCols> tile(border);
  gpu::wait_for_previous_kernel();
  tile.load();
  tile.reflect();
}

template <class T, int kCols>
void launch_border(const Border<T>& border, void* stream) {
  const auto ctas = static_cast<unsigned>(border.batch * ceil_div(border.cols, kCols));
  const std::size_t shared_bytes = border_shared_bytes(border.rows, sizeof(T));
  gpu::launch<border_kernel<T, kCols>>({ctas, BorderTile<T, kCols>::kThreads, shared_bytes}, stream,
                                       border);
}

}  // namespace

template <class T>
void Kernels<T>::reflect_border(const Border<T>& border, void* stream) {
  border_tile_cols(border.rows, sizeof(T)) == 32 ? launch_border<T, 32>(border, stream)
                                                 : launch_border<T, 16>(border, stream);
}

template void Kernels<float>::reflect_border(const Border<float>&, void*);
template void Kernels<double>::reflect_border(const Border<double>&, void*);

}  // namespace tilewright::householder
