#include "gemm/cpu/few_rows.hpp"

#include <algorithm>

#include "cpu/parallel.hpp"
#include "cpu/scratch.hpp"

#ifdef __x86_64__
#include "formats/cpu/readers.hpp"
#endif

namespace tilewright::cpu {

#ifdef __x86_64__

namespace {

using avx2::kLanes, avx2::kStep;
using formats::Place, formats::QuantizedMatrices;

// Fine shares let the least of a small model's layers divide evenly among many threads.
constexpr std::int64_t kWeightsPerThread = 1 << 12, kLeastSharedWeights = 1 << 16;
constexpr std::int64_t kCachedWeights = 1 << 15;
constexpr int kRowsAtOnce = 4;  // whose sums stay in registers beside a reader's own
constexpr int kCacheLine = 64;

// The hardware's prefetch stops at the end of each page. L2 can wait for more lines than L1 can.
constexpr int kBytesAheadInL1 = 1024, kBytesAheadInL2 = 8192;

template <DType kDType>
class HalfReader {
 public:
  using Order = avx2::InOrder;
  static constexpr int kStepBytes = 2 * kStep;

  HalfReader(const QuantizedMatrices& weights, const Place& at)
      : values_(formats::element_at<const std::uint16_t>(weights.packed, at)) {}

  const void* address() const { return values_; }

  template <class Take>
  TW_AVX2_INLINE void read(Take& take) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half, values_ += kStep / 2) {
      const avx2::Quad quad{widened(0), widened(1), widened(2), widened(3)};
      take(half, quad, _mm256_set1_ps(1));
    }
  }

 private:
  TW_AVX2_INLINE __m256 widened(int vector) const {
    const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(values_) + vector);
    if constexpr (kDType == DType::Float16) return _mm256_cvtph_ps(bits);
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
  }

  const std::uint16_t* values_;
};

// The sums of one row of weights with kRows rows of x. Their order does not depend on kRows.
template <int kRows>
struct Sums {
  const float* x;  // the current step of each row, one after another
  __m256 of[kRows][2] = {};

  TW_AVX2_INLINE void operator()(int half, const avx2::Quad& quad, __m256 scales) {
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      const float* from = x + row * kStep + half * kStep / 2;
      __m256 sum = quad[0] * _mm256_loadu_ps(from);
      sum = _mm256_fmadd_ps(quad[1], _mm256_loadu_ps(from + kLanes), sum);
      sum = _mm256_fmadd_ps(quad[2], _mm256_loadu_ps(from + 2 * kLanes), sum);
      sum = _mm256_fmadd_ps(quad[3], _mm256_loadu_ps(from + 3 * kLanes), sum);
      of[row][half] = _mm256_fmadd_ps(sum, scales, of[row][half]);
    }
  }

  TW_AVX2_INLINE float total(int row) const {
    const __m256 sum = of[row][0] + of[row][1];
    __m128 half = _mm256_castps256_ps128(sum) + _mm256_extractf128_ps(sum, 1);
    half += _mm_movehl_ps(half, half);
    return _mm_cvtss_f32(half + _mm_movehdup_ps(half));
  }
};

struct Product {
  const float* x;  // for each slab of rows: [steps, its rows, kStep], in the reader's order
  std::int64_t steps;
  QuantizedMatrices weights;
  Window window;
  Panel<float> sums;
  bool accumulate;
};

// Rows `first` to `first + kRows` of x, with rows `begin` to `end` of the window.
template <class Reader, int kRows>
TW_TARGET_AVX2 void multiply_rows(const Product& product, int first, std::int64_t begin,
                                  std::int64_t end) {
  for (std::int64_t index = begin; index < end; ++index) {
    Reader reader(product.weights, {0, product.window.row + index, product.window.col});
    Sums<kRows> sums{product.x + first * product.steps * kStep};
    for (std::int64_t step = product.steps; step > 0; --step, sums.x += kRows * kStep) {
      const auto* next = static_cast<const char*>(reader.address());
#pragma GCC unroll 2
      for (int line = 0; line < Reader::kStepBytes; line += kCacheLine) {
        __builtin_prefetch(next + line + kBytesAheadInL1);
        __builtin_prefetch(next + line + kBytesAheadInL2, 0, 2);
      }
      reader.read(sums);
    }
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      float& sum = product.sums.data[std::int64_t{first + row} * product.sums.pitch + index];
      sum = sums.total(row) + (product.accumulate ? sum : 0);
    }
  }
}

// Calls `body(first, count)` for slabs of rows whose count is a constant.
template <class Body>
void for_each_slab(int rows, const Body& body) {
  int first = 0;
  for (; rows - first >= kRowsAtOnce; first += kRowsAtOnce)
    body(first, std::integral_constant<int, kRowsAtOnce>{});
  if (rows - first >= 2) body(first, std::integral_constant<int, 2>{});
  if (rows % 2 != 0) body(rows - 1, std::integral_constant<int, 1>{});
}

template <class Order>
void pack(const Panel<float>& a, std::int64_t steps, float* x) {
  const std::int64_t col_stride = a.col_stride(), row_stride = a.transposed().col_stride();
  for_each_slab(a.rows, [&](int first, int count) {
    for (std::int64_t step = 0; step < steps; ++step) {
      for (int row = first; row < first + count; ++row) {
        const float* from = a.data + row * row_stride + step * kStep * col_stride;
        if (col_stride == 1) {  // constant offsets, which become shuffles
          float step_of_row[kStep];
          std::copy_n(from, kStep, step_of_row);
#pragma GCC unroll 64
          for (int i = 0; i < kStep; ++i) *x++ = step_of_row[Order::col_of(i / kLanes, i % kLanes)];
        } else {
          for (int i = 0; i < kStep; ++i)
            *x++ = from[Order::col_of(i / kLanes, i % kLanes) * col_stride];
        }
      }
    }
  });
}

template <class Reader>
void multiply_steps(const Panel<float>& a, std::span<const FewRowsLayer> layers,
                    const Window& window, bool accumulate) {
  const std::int64_t steps = window.cols / kStep;
  const Scratch<float> x(steps * a.rows * kStep);
  pack<typename Reader::Order>(a, steps, x.data());

  // Further rows of x come back to weights that are still in the cache.
  const std::int64_t cached = ceil_div(kCachedWeights, window.cols);
  const std::int64_t row_cost = window.cols * ceil_div(a.rows, 2);
  const std::int64_t grain = row_cost * window.rows < kLeastSharedWeights
                                 ? window.rows
                                 : ceil_div(kWeightsPerThread, row_cost);
  parallel_for(window.rows, grain, [&](std::int64_t begin, std::int64_t end) {
    for (const auto& [weights, encoding, sums] : layers) {
      const Product product{x.data(), steps, {weights, encoding->scales, encoding->k},
                            window,   sums,  accumulate};
      for (std::int64_t row = begin; row < end; row += cached) {
        for_each_slab(a.rows, [&](int first, auto count) {
          multiply_rows<Reader, count>(product, first, row, std::min(row + cached, end));
        });
      }
    }
  });
}

// What is left of each row is less than a step, and goes through panels.
void add_tails(const Panel<float>& a, const FewRowsLayer& layer, DType dtype,
               const Window& window) {
  const auto left = static_cast<int>(window.cols % kStep);
  if (left == 0) return;
  constexpr int kRows = 64;
  const std::int64_t done = window.cols - left;
  const Panel<float> rest{a.data + done * a.col_stride(), a.rows, left, a.pitch, a.by_columns};
  const Panel<float>& sums = layer.sums;
  parallel_for(
      ceil_div(window.rows, kRows), kCachedWeights / kRows / kStep, [&](auto begin, auto end) {
        float buffer[kRows * kStep];
        for (std::int64_t first = begin * kRows; first < end * kRows; first += kRows) {
          const auto rows = static_cast<int>(std::min<std::int64_t>(kRows, window.rows - first));
          const Window tail{window.row + first, window.col + done, rows, left};
          multiply(rest, decode_panel(layer.weights, dtype, *layer.encoding, tail, buffer),
                   {sums.data + first, sums.rows, rows, sums.pitch}, true);
        }
      });
}

}  // namespace

bool decodes_in_registers(const Matrix& weights, DType dtype, const Encoding& encoding,
                          std::int64_t k) {
  return (encoding.scales.quantized() || is_half(dtype)) && k >= kStep &&
         avx2::is_readable({weights, encoding.scales, k});
}

void multiply_few_rows(const Panel<float>& a, std::span<const FewRowsLayer> layers, DType dtype,
                       const Window& window, bool accumulate) {
  if (const Scales& scales = layers.front().encoding->scales; scales.quantized()) {
    formats::with_codec(scales.format, [&]<class Codec>(Codec) {
      multiply_steps<avx2::Reader<Codec>>(a, layers, window, accumulate);
    });
  } else if (dtype == DType::Float16) {
    multiply_steps<HalfReader<DType::Float16>>(a, layers, window, accumulate);
  } else {
    multiply_steps<HalfReader<DType::BFloat16>>(a, layers, window, accumulate);
  }
  for (const FewRowsLayer& layer : layers) add_tails(a, layer, dtype, window);
}

#else

bool decodes_in_registers(const Matrix&, DType, const Encoding&, std::int64_t) { return false; }

void multiply_few_rows(const Panel<float>&, std::span<const FewRowsLayer>, DType, const Window&,
                       bool) {
  throw Error("this CPU has no reader of weights");
}

#endif

}  // namespace tilewright::cpu
