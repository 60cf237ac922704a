// Householder reduction to tridiagonal form, with the matrix resident in shared memory.
//
// A blocked reduction reads the trailing matrix from memory once for each column. Here a CTA, or a
// group of them, holds its triangle on chip, and each step is one pass over it: the pass applies
// the last step's rank-2 update, and multiplies by this step's column. It multiplies by the column
// as it is, not by the reflector, so that the norm and v.T A v come out of a single reduction
// afterwards. Every CTA of a group does that vector work for itself.
#include "device/launch.cuh"
#include "device/ptx/shared.cuh"
#include "linalg/eigh/cuda/exchange.cuh"
#include "linalg/eigh/cuda/kernels.hpp"

namespace tilewright::spectral {
namespace {

template <class T>
struct Scalars {
  Quad<T> warp_sums[kMostReductionWarps];
  T head;  // of the next column to be eliminated
  T pivot_product, pivot_entry, unused;
};

template <class T, Sharing kSharing>
class Reducer {
 public:
  TW_DEVICE Reducer(const Reduction<T>& problem, const Stage& stage, T* shared)
      : problem_(problem),
        stage_(stage),
        scalars_(*reinterpret_cast<Scalars<T>*>(shared)),
        vectors_(kSharing == Sharing::GroupOnly
                     ? problem.spilled + std::int64_t{blockIdx.x} * 3 * stage.from * kSide
                     : shared + sizeof(Scalars<T>) / sizeof(T),
                 stage.from * kSide),
        resident_(shared + stage.fixed_elements()),
        exchange_(problem.posted + group() * stage.posted_elements() * Exchange<T>::kWords,
                  stage.from) {}

  TW_DEVICE int group() const { return blockIdx.x / ctas(); }

  TW_DEVICE void run(std::int64_t matrix) {
    const int n = problem_.result.n, blocks = ceil_div(n, kSide);
    matrix_ = matrix;
    tiles_ = problem_.tiles + matrix * tile_count(blocks) * kTile;
    const StepVectors<T> carried(problem_.carried + matrix * 3 * blocks * kSide, blocks * kSide);
    const int size = min(n, stage_.from * kSide), left = stage_.to * kSide;

    // The first step has nothing to eliminate, and only fetches a column.
    const bool starts = stage_.from == blocks;
    for (int i = threadIdx.x; i < stage_.from * kSide; i += blockDim.x) {
      vectors_.v[i] = starts ? 0 : carried.v[i];
      vectors_.w[i] = starts ? 0 : carried.w[i];
      set_column(i, starts ? 0 : carried.x[i], size);
    }
    for_resident_tiles(stage_.from, [](T* on_chip, T* stored) { copy_tile(on_chip, stored); });
    __syncthreads();

#pragma unroll 1
    for (int rows = size; rows > left; --rows) step(rows);

    for_resident_tiles(stage_.to, [](T* on_chip, T* stored) { copy_tile(stored, on_chip); });
    for (int i = threadIdx.x; rank() == 0 && i < left; i += blockDim.x) {
      carried.v[i] = vectors_.v[i];
      carried.w[i] = vectors_.w[i];
      carried.x[i] = i == left - 1 ? scalars_.head : vectors_.x[i];
    }
    __syncthreads();
  }

 private:
  static constexpr bool kAlone = kSharing == Sharing::OneCta;

  TW_DEVICE int ctas() const { return kAlone ? 1 : stage_.ctas; }
  TW_DEVICE int rank() const { return blockIdx.x % ctas(); }

  // Tiles are dealt to the CTAs in turn, and then to their warps. Calls `body(slot, tile)`.
  template <class Body>
  TW_DEVICE void for_tiles(int blocks, Body body) const {
#pragma unroll 1
    for (int slot = warp_; slot * ctas() + rank() < tile_count(blocks); slot += stage_.warps) {
      body(slot, slot * ctas() + rank());
    }
  }

  TW_DEVICE T* stored(int tile) const { return tiles_ + std::int64_t{tile} * kTile; }

  template <class Copy>
  TW_DEVICE void for_resident_tiles(int blocks, Copy copy) const {
    for_tiles(blocks, [&](int slot, int tile) {
      if (slot < stage_.resident) copy(resident_ + slot * kTile, stored(tile));
    });
  }

  TW_DEVICE void set_column(int i, T entry, int rows) const {
    if (i == rows - 1) scalars_.head = entry;
    vectors_.x[i] = i < rows - 1 ? entry : 0;
  }

  // One CTA's partial products lie between its vectors and its tiles.
  TW_DEVICE T& partial(int i, int block) const {
    return vectors_.x[(1 + block) * stage_.from * kSide + i];
  }

  TW_DEVICE void pass_over(T* tile, TilePlace place, int pivot) const {
    const TileProducts<T> products = update_and_multiply(tile, place, vectors_);
    const auto give = [&](int i, int block, T value) {
      if constexpr (kAlone) {
        partial(i, block) = value;
      } else {
        exchange_.post_partial(i, block, value);
      }
    };
    give(place.row * kSide + products.row(), place.col, products.of_row);
    if (place.row != place.col)
      give(place.col * kSide + products.col(), place.row, products.of_col);
    if (!kAlone && place.col == pivot / kSide) {
      __syncwarp();
      exchange_.post_column(place.row * kSide + lane_index(),
                            tile[pivot % kSide * kSide + lane_index()]);
    }
  }

  // Calls `take(i, entry of A x, entry of the pivot's column)` for this thread's i.
  template <class Take>
  TW_DEVICE void multiply(int blocks, int pivot, Take take) {
    exchange_.advance();
    for_tiles(blocks, [&](int slot, int tile) {
      // Two copies of the code, so that each knows its address space.
      if (slot < stage_.resident)
        return pass_over(resident_ + slot * kTile, TilePlace(tile), pivot);
      pass_over(stored(tile), TilePlace(tile), pivot);
    });
    if constexpr (kAlone) {
      __syncthreads();
      for (int i = threadIdx.x; i < blocks * kSide; i += blockDim.x) {
        const int tile = tile_count(blocks - 1) + i / kSide, at = pivot % kSide * kSide + i % kSide;
        const T entry = tile < stage_.resident ? resident_[tile * kTile + at] : stored(tile)[at];
        T sum = 0;
#pragma unroll 4
        for (int block = 0; block < blocks; ++block) sum += partial(i, block);
        take(i, sum, entry);
      }
    } else {
      // The last warps have the fewest tiles.
      exchange_.reduce(blocks, (stage_.warps - 1 - warp_) * ctas() + rank(), stage_.warps * ctas());
      __syncthreads();
      exchange_.gather(blocks, take);
    }
  }

  // Over the first `warps` warps, for all their threads.
  TW_DEVICE Quad<T> add_up(T (&sums)[4], int warps) const {
    if (warp_ < warps) {
      T own = reduce_scatter<1>(sums);
#pragma unroll
      for (int bit = 4; bit < 32; bit *= 2) own += __shfl_xor_sync(kAllLanes, own, bit);
      if (lane_index() < 4) scalars_.warp_sums[warp_][lane_index()] = own;
    }
    __syncthreads();
    Quad<T> totals{};
#pragma unroll 4
    for (int warp = 0; warp < (warp_ < warps ? warps : 0); ++warp)
      totals += scalars_.warp_sums[warp];
    return totals;
  }

  // The last of the `rows` rows that remain is the pivot, which takes the reflector's unit entry.
  TW_DEVICE void step(int rows) {
    const int blocks = ceil_div(rows, kSide), pivot = rows - 1;
    T *const v = vectors_.v, *const w = vectors_.w, *const x = vectors_.x;
    const T head = scalars_.head;

    // For now v holds the pivot's column, and w holds A x.
    T sums[4] = {};
    multiply(blocks, pivot, [&](int i, T product, T entry) {
      v[i] = entry, w[i] = product;
      sums[0] = fma(x[i], x[i], sums[0]);
      sums[1] = fma(x[i], product, sums[1]);
      sums[2] = fma(x[i], entry, sums[2]);
      if (i == pivot) scalars_.pivot_product = product, scalars_.pivot_entry = entry;
    });
    const Quad<T> totals = add_up(sums, min(blocks, stage_.warps));
    if (warp_ < blocks) finish_step(rows, head, totals);
    __syncthreads();
  }

  // With the reflector v = scale x + e, w = tau A v - (tau^2 / 2) (v.T A v) v.
  TW_DEVICE void finish_step(int rows, T head, const Quad<T>& totals) const {
    const int n = problem_.result.n, j = n - rows, pivot = rows - 1;
    const Reflector<T> reflector(head, totals[0]);
    const T scale = reflector.scale, tau = refined_tau(reflector.tau, scale, totals[0]);
    const T corner = scalars_.pivot_entry;
    const T along_v = -tau * tau / 2 * fma(scale, fma(scale, totals[1], 2 * totals[2]), corner);
    const T pivot_w = fma(tau, fma(scale, scalars_.pivot_product, corner), along_v);

    // The CTAs take turns to write the results.
    const bool writes = j % ctas() == rank(), keeps_q = writes && problem_.h.data != nullptr;
    T* const stored_v = problem_.h.from(matrix_, n - 1, j).data;
    for (int i = threadIdx.x; i < round_up(rows, kSide); i += blockDim.x) {
      const T entry = vectors_.v[i], v = vectors_.x[i] * scale;
      const T w = i < pivot ? fma(along_v, v, tau * fma(scale, vectors_.w[i], entry)) : 0;
      vectors_.v[i] = v, vectors_.w[i] = w;
      set_column(i, entry - fma(v, pivot_w, w), pivot);
      if (keeps_q && i < pivot) stored_v[-i] = v;
    }
    // QR's kernels load a panel's whole top square.
    if (keeps_q && threadIdx.x <= j % kSide) stored_v[-pivot - static_cast<int>(threadIdx.x)] = 0;
    if (writes && threadIdx.x == 0) {
      problem_.result.diagonal[matrix_ * n + j] = corner - 2 * pivot_w;
      problem_.result.off[matrix_ * n + j] = reflector.beta;
      if (keeps_q) problem_.tau.from(matrix_)(j) = tau;
    }
  }

  const Reduction<T>& problem_;
  const Stage& stage_;
  Scalars<T>& scalars_;
  const StepVectors<T> vectors_;
  T* const resident_;
  Exchange<T> exchange_;
  const int warp_ = warp_index();
  std::int64_t matrix_ = 0;
  T* tiles_ = nullptr;
};

template <class T, Sharing kSharing>
__global__ void __launch_bounds__(32 * kMostReductionWarps, 1)
    tridiagonalize_kernel(const Reduction<T> problem, const Stage stage) {
  Reducer<T, kSharing> reducer(problem, stage, gpu::ptx::dynamic_shared<T, 16>());
  gpu::wait_for_previous_kernel();
#pragma unroll 1
  for (std::int64_t matrix = reducer.group(); matrix < problem.result.batch;
       matrix += stage.groups) {
    reducer.run(matrix);
  }
}

}  // namespace

template <class T>
void Kernels<T>::reduce(const Reduction<T>& reduction, const Stage& stage, void* stream) {
  const gpu::LaunchShape shape{
      .grid = static_cast<unsigned>(stage.groups * stage.ctas),
      .block = 32U * stage.warps,
      .shared_bytes = (stage.fixed_elements() + std::size_t{kTile} * stage.resident) * sizeof(T),
      .cooperative = stage.ctas > 1};
  switch (stage.sharing) {
    case Sharing::OneCta:
      return gpu::launch<tridiagonalize_kernel<T, Sharing::OneCta>>(shape, stream, reduction,
                                                                    stage);
    case Sharing::Group:
      return gpu::launch<tridiagonalize_kernel<T, Sharing::Group>>(shape, stream, reduction, stage);
    case Sharing::GroupOnly:
      return gpu::launch<tridiagonalize_kernel<T, Sharing::GroupOnly>>(shape, stream, reduction,
                                                                       stage);
  }
}

template void Kernels<float>::reduce(const Reduction<float>&, const Stage&, void*);
template void Kernels<double>::reduce(const Reduction<double>&, const Stage&, void*);

}  // namespace tilewright::spectral
