// The result is cut into tiles. Each is summed in float or double, a panel of k at a time, and then
// finished and rounded once. When BLAS can read and write the operands as they lie, there is one
// tile, one panel and no copy.
#include "gemm/cpu/gemm.hpp"

#include <algorithm>

#include "cpu/parallel.hpp"
#include "cpu/scratch.hpp"
#include "cpu/vectorize.hpp"
#include "gemm/cpu/few_rows.hpp"
#include "gemm/cpu/panel.hpp"
#include "math/activation.hpp"

namespace tilewright::cpu {
namespace {

// Copies are at most this long on each side, or as large as such a square: 4 MiB in float32.
constexpr std::int64_t kCopySide = 1024;

// OpenBLAS keeps a product of up to this many multiplications on one thread, so we share out whole
// tiles of that size among ours. A larger tile gets all the threads, for each of its steps.
constexpr std::int64_t kOneThreadVolume = std::int64_t{1} << 18;

// A tile of few_rows.hpp copies only `a`, and shares out its own work among the threads.
constexpr std::int64_t kFewRowsWidth = 1 << 16;
constexpr std::int64_t kFewRowsLength = 1 << 13;

// Otherwise, with this few rows or columns the time goes to copying the other operand. Its panels
// are then small enough to be still in the cache when they are multiplied.
constexpr std::int64_t kSkinnySide = 8;
constexpr std::int64_t kSkinnyLength = 512;
constexpr std::int64_t kSkinnyWidth = kOneThreadVolume / kSkinnySide / kSkinnyLength;

// What a tile costs before any arithmetic, counted in multiplications.
constexpr std::int64_t kTileOverhead = 512;

constexpr std::int64_t kFinishedPerThread = 1 << 14;
constexpr std::int64_t kFinishedAtOnce = 256;

Block block_of(const Matrix& matrix, DType dtype, std::int64_t rows, std::int64_t cols) {
  return {matrix.data, dtype, rows, cols, matrix.row_stride, matrix.col_stride};
}

struct Tiling {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  bool copies_a = false;
  bool copies_b = false;  // or up
  bool sums_in_out = false;
  bool few_rows = false;

  void limit(std::int64_t max_m, std::int64_t max_n, std::int64_t max_k) {
    m = std::min(m, max_m);
    n = std::min(n, max_n);
    k = std::min(k, max_k);
  }
};

template <class T>
Tiling choose_tiling(const GemmProblem& problem, const Encodings& encodings) {
  Tiling tile{problem.m, problem.n, std::max<std::int64_t>(problem.k, 1)};
  tile.limit(kMaxPanelSide, kMaxPanelSide, kMaxPanelSide);
  const Block a = block_of(problem.a, problem.dtype, tile.m, tile.k);
  const Block b = block_of(problem.b, problem.dtype, tile.n, tile.k);
  const Block up = block_of(problem.up, problem.dtype, tile.n, tile.k);
  const auto out = view_as_panel<T>(block_of(problem.out, problem.out_dtype, tile.m, tile.n));
  tile.copies_a = !encodings.a.is_plain() || !view_as_panel<T>(a);
  tile.copies_b =
      !encodings.b.is_plain() || !view_as_panel<T>(b) || (problem.gated && !view_as_panel<T>(up));
  tile.sums_in_out = out && !out->by_columns && problem.epilogue.c.data != problem.out.data;

  const bool streams_b = tile.copies_b && tile.m <= kSkinnySide && tile.m <= tile.n;
  const bool streams_a = tile.copies_a && tile.n <= kSkinnySide;
  tile.few_rows =
      tile.m <= kMostFewRows &&
      decodes_in_registers(problem.b, problem.dtype, encodings.b, problem.k) &&
      (!problem.gated || decodes_in_registers(problem.up, problem.dtype, encodings.up, problem.k));
  if (tile.few_rows) {
    tile.copies_b = false;
    tile.limit(kMostFewRows, kFewRowsWidth, kFewRowsLength);
  } else if (streams_a || streams_b) {
    const bool along_k = !(streams_b ? encodings.b : encodings.a).is_plain() ||
                         (streams_b ? b : a).runs_along_rows();
    const auto side = along_k ? kSkinnyWidth : kSkinnyLength;
    tile.limit(side, side, along_k ? kSkinnyLength : kSkinnyWidth);
  } else if (tile.copies_a || tile.copies_b) {
    tile.limit(kCopySide, kCopySide, kMaxPanelSide);
    const auto depth = kCopySide * kCopySide / std::max(tile.m, tile.n);
    tile.k = std::min(tile.k, depth - depth % kLargestBlock);
  } else if (problem.gated || !tile.sums_in_out) {
    tile.m = std::min(tile.m, kCopySide);
    tile.n = std::min(tile.n, kCopySide * kCopySide / tile.m);
  }
  return tile;
}

// Where one tile lies in the batch.
struct Tile {
  std::int64_t outer;
  std::int64_t inner;
  std::int64_t row;
  std::int64_t col;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
};

// Computes tiles one after another, in buffers of its own.
template <class T>
class TileWorker {
 public:
  TileWorker(const GemmProblem& problem, const Encodings& encodings, const Tiling& tiling)
      : problem_(problem),
        encodings_(encodings),
        scale_(encodings.a.global_scale * encodings.b.global_scale),
        up_scale_(encodings.a.global_scale * encodings.up.global_scale),
        tiling_(tiling),
        a_copy_(tiling.copies_a ? tiling.m * tiling.k : 0),
        b_copy_(tiling.copies_b ? tiling.n * tiling.k : 0),
        sums_(tiling.sums_in_out ? 0 : tiling.m * tiling.n),
        up_sums_(problem.gated ? tiling.m * tiling.n : 0) {}

  void compute(const Tile& tile) const {
    const Block out = part(problem_.out, problem_.out_dtype, tile);
    const auto rows = static_cast<int>(tile.rows);
    const auto cols = static_cast<int>(tile.cols);
    const Panel<T> up_sums{up_sums_.data(), rows, cols, cols};
    Panel<T> sums{sums_.data(), rows, cols, cols};
    if (tiling_.sums_in_out) {
      sums.data = static_cast<T*>(out.data);
      if (rows > 1) sums.pitch = static_cast<int>(out.row_stride);
    }

    if (problem_.k == 0) {
      clear(sums);
      if (problem_.gated) clear(up_sums);
    }
    for (std::int64_t depth = 0; depth < problem_.k; depth += tiling_.k) {
      const auto load = [&](const Matrix& matrix, const Encoding& encoding, auto first, auto count,
                            const auto& copy) {
        const Window window{first, depth, count, std::min(tiling_.k, problem_.k - depth)};
        if (!encoding.is_plain()) {
          return decode_panel(matrix, problem_.dtype, encoding, window, copy.data());
        }
        const Tile panel{tile.outer, tile.inner, first, depth, count, window.cols};
        return load_panel(part(matrix, problem_.dtype, panel), copy.data());
      };
      const Panel<T> a = load(problem_.a, encodings_.a, tile.row, tile.rows, a_copy_);
      if constexpr (std::is_same_v<T, float>) {
        if (tiling_.few_rows) {
          const auto layer = [&](Matrix weights, const Encoding& encoding, const Panel<T>& to) {
            if (weights.data != nullptr)
              weights.data = part(weights, problem_.dtype, {tile.outer, tile.inner, 0, 0}).data;
            return FewRowsLayer{weights, &encoding, to};
          };
          const FewRowsLayer layers[] = {layer(problem_.b, encodings_.b, sums),
                                         layer(problem_.up, encodings_.up, up_sums)};
          multiply_few_rows(a, std::span(layers).first(problem_.gated ? 2 : 1), problem_.dtype,
                            {tile.col, depth, tile.cols, a.cols}, depth > 0);
          continue;
        }
      }
      multiply(a, load(problem_.b, encodings_.b, tile.col, tile.cols, b_copy_), sums, depth > 0);
      if (problem_.gated) {
        multiply(a, load(problem_.up, encodings_.up, tile.col, tile.cols, b_copy_), up_sums,
                 depth > 0);
      }
    }
    if (problem_.steps() != EpilogueSteps::None || scale_ != 1 || !tiling_.sums_in_out)
      finish(tile, sums, up_sums, out);
  }

 private:
  static Block part(const Matrix& matrix, DType dtype, const Tile& tile) {
    Block block = block_of(matrix, dtype, tile.rows, tile.cols);
    block.data = static_cast<char*>(matrix.data) +
                 matrix.offset(tile.outer, tile.inner, tile.row, tile.col) * size_of(dtype);
    return block;
  }

  static void clear(const Panel<T>& panel) {
    for (std::int64_t row = 0; row < panel.rows; ++row) {
      std::fill_n(panel.data + row * panel.pitch, panel.cols, T{0});
    }
  }

  // The epilogue, on segments of rows short enough to stay in the first-level cache through all of
  // its steps.
  void finish(const Tile& tile, const Panel<T>& sums, const Panel<T>& up_sums,
              const Block& out) const {
    const Epilogue& epilogue = problem_.epilogue;
    const auto segments_per_row = ceil_div(tile.cols, kFinishedAtOnce);
    const auto grain = kFinishedPerThread / std::min(tile.cols, kFinishedAtOnce);
    parallel_for(tile.rows * segments_per_row, grain, [&](std::int64_t begin, std::int64_t end) {
      for (auto segment = begin; segment < end; ++segment) {
        const auto row = segment / segments_per_row;
        const auto col = segment % segments_per_row * kFinishedAtOnce;
        const auto count = std::min(kFinishedAtOnce, tile.cols - col);
        T* values = sums.data + row * sums.pitch + col;
        const auto add = [&](const Matrix& matrix, T factor) {
          if (matrix.data == nullptr) return;
          T terms[kFinishedAtOnce];
          load_row(part(matrix, problem_.dtype, tile), row, col, count, terms);
          for (std::int64_t index = 0; index < count; ++index)
            values[index] += factor * terms[index];
        };
        const auto keep = [&](const Matrix& matrix, const T* kept) {
          if (matrix.data != nullptr)
            store_row(part(matrix, problem_.dtype, tile), row, col, count, kept);
        };
        const auto rescale = [&](T* row_sums, T scale) {
          if (scale == 1) return;
          for (std::int64_t index = 0; index < count; ++index) row_sums[index] *= scale;
        };

        rescale(values, scale_);
        add(epilogue.bias, 1);
        keep(epilogue.preactivation, values);
        activate_all(values, count);
        if (problem_.gated) {
          T* up = up_sums.data + row * up_sums.pitch + col;
          rescale(up, up_scale_);
          keep(epilogue.up_product, up);
          for (std::int64_t index = 0; index < count; ++index) values[index] *= up[index];
        }
        rescale(values, epilogue.alpha.as<T>());
        add(epilogue.c, epilogue.beta.as<T>());
        if (!tiling_.sums_in_out) store_row(out, row, col, count, values);
      }
    });
  }

  void activate_all(T* values, std::int64_t count) const {
    with_activation(problem_.epilogue.activation, [=](auto kind) {
      const auto loop = [=] {
        for (std::int64_t index = 0; index < count; ++index)
          values[index] = activate<decltype(kind)::value>(values[index]);
      };
      if constexpr (std::is_same_v<T, float>) return vectorized(loop);
      loop();
    });
  }

  const GemmProblem& problem_;
  const Encodings& encodings_;
  T scale_;
  T up_scale_;
  const Tiling& tiling_;
  Scratch<T> a_copy_;
  Scratch<T> b_copy_;
  Scratch<T> sums_;
  Scratch<T> up_sums_;
};

// Advances one digit of a counter, and says whether it went back to 0.
bool wraps(std::int64_t& position, std::int64_t step, std::int64_t size) {
  position += step;
  if (position >= size) position = 0;
  return position == 0;
}

template <class T>
void gemm_in(const GemmProblem& problem, const Encodings& encodings) {
  const Tiling tiling = choose_tiling<T>(problem, encodings);
  const auto tiles_down = ceil_div(problem.m, tiling.m);
  const auto tiles_across = ceil_div(problem.n, tiling.n);
  const auto tile_count = problem.batch() * tiles_down * tiles_across;

  const auto compute_tiles = [&](std::int64_t begin, std::int64_t end) {
    const TileWorker<T> worker(problem, encodings, tiling);
    const auto matrix = begin / tiles_across / tiles_down;
    Tile tile{matrix / problem.inner_batch, matrix % problem.inner_batch,
              begin / tiles_across % tiles_down * tiling.m, begin % tiles_across * tiling.n};
    for (auto index = begin; index < end; ++index) {
      tile.rows = std::min(tiling.m, problem.m - tile.row);
      tile.cols = std::min(tiling.n, problem.n - tile.col);
      worker.compute(tile);
      // Counting, because dividing would cost as much as a tiny product.
      if (wraps(tile.col, tiling.n, problem.n) && wraps(tile.row, tiling.m, problem.m) &&
          wraps(tile.inner, 1, problem.inner_batch)) {
        ++tile.outer;
      }
    }
  };

  const auto area = tiling.m * tiling.n;
  if (area > kOneThreadVolume / tiling.k) return compute_tiles(0, tile_count);
  const auto tile_cost = area * std::min(problem.k + 1, kOneThreadVolume) + kTileOverhead;
  parallel_for(tile_count, ceil_div(kOneThreadVolume, tile_cost), compute_tiles);
}

}  // namespace

void gemm(const GemmProblem& problem) {
  // Tiles are finished row by row, so `out` should be row-major.
  const Block out = block_of(problem.out, problem.out_dtype, problem.m, problem.n);
  gemm(problem.gated || out.runs_along_rows() ? problem : problem.swapped(), {});
}

void gemm(const GemmProblem& problem, const Encodings& encodings) {
  if (problem.dtype == DType::Float64) {
    gemm_in<double>(problem, encodings);
  } else {
    gemm_in<float>(problem, encodings);
  }
}

}  // namespace tilewright::cpu
