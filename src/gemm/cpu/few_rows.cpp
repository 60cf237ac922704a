#include "gemm/cpu/few_rows.hpp"

#include "cpu/parallel.hpp"
#include "tilewright/memory.hpp"

#ifdef __x86_64__
#include "formats/cpu/readers.hpp"
#endif

namespace tilewright::cpu {

#ifdef __x86_64__

namespace {

using avx2::kLanes, avx2::kStep;
using formats::Place, formats::QuantizedMatrices;

constexpr std::int64_t kWeightsPerThread = 1 << 17;
constexpr int kRowsAtOnce = 4;        // whose sums stay in registers beside a reader's own
constexpr int kPrefetchBytes = 2048;  // the hardware's prefetch stops at the end of each page
constexpr int kCacheLine = 64;

template <DType kDType>
class HalfReader {
 public:
  using Order = avx2::InOrder;
  static constexpr int kStepBytes = 2 * kStep;

  HalfReader(const QuantizedMatrices& weights, const Place& row)
      : values_(formats::element_at<const std::uint16_t>(weights.packed, row)) {}

  const void* address(std::size_t col) const { return values_ + col; }

  template <class Take>
  TW_AVX2_INLINE void read(std::size_t col, Take& take) const {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(values_ + col) + i);
      take(i, kDType == DType::Float16
                  ? _mm256_cvtph_ps(bits)
                  : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16)));
    }
  }

 private:
  const std::uint16_t* values_;
};

// The sums of one row of weights with kRows rows of x.
template <int kRows>
struct Sums {
  static constexpr int kChains = kRows == 1 ? 4 : 2;  // enough to hide an FMA's latency

  const float* x;  // the current step of each row, one after another
  __m256 of[kRows][kChains] = {};

  TW_AVX2_INLINE void operator()(int index, __m256 weights) {
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      __m256& sum = of[row][(index + index / 4) % kChains];
      sum = _mm256_fmadd_ps(weights, _mm256_loadu_ps(x + row * kStep + index * kLanes), sum);
    }
  }

  TW_AVX2_INLINE float total(int row) const {
    __m256 sum = of[row][0] + of[row][1];
    if constexpr (kChains == 4) sum += of[row][2] + of[row][3];
    __m128 half = _mm256_castps256_ps128(sum) + _mm256_extractf128_ps(sum, 1);
    half += _mm_movehl_ps(half, half);
    return _mm_cvtss_f32(half + _mm_movehdup_ps(half));
  }
};

struct Product {
  const float* x;  // [steps, rows, kStep], in the reader's order
  int rows;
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
    const Reader reader(product.weights, {0, product.window.row + index, 0});
    Sums<kRows> sums{product.x + first * kStep};
    const std::size_t last = product.window.col + product.steps * kStep;
    for (std::size_t col = product.window.col; col < last; col += kStep) {
      const auto* ahead = static_cast<const char*>(reader.address(col)) + kPrefetchBytes;
      __builtin_prefetch(ahead);
      if constexpr (Reader::kStepBytes > kCacheLine) __builtin_prefetch(ahead + kCacheLine);
      reader.read(col, sums);
      sums.x += product.rows * kStep;
    }
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      float& sum = product.sums.data[std::int64_t{first + row} * product.sums.pitch + index];
      sum = sums.total(row) + (product.accumulate ? sum : 0);
    }
  }
}

template <class Reader>
void multiply_steps(const Panel<float>& a, Product product) {
  const Buffer memory(product.steps * a.rows * kStep * sizeof(float), Device::cpu(), {});
  auto* x = reinterpret_cast<float*>(memory.data());
  product.x = x;
  const std::int64_t col_stride = a.col_stride(), row_stride = a.transposed().col_stride();
  for (std::int64_t step = 0; step < product.steps; ++step) {
    for (int row = 0; row < a.rows; ++row) {
      const float* from = a.data + row * row_stride + step * kStep * col_stride;
      for (int i = 0; i < kStep; ++i)
        *x++ = from[Reader::Order::col_of(i / kLanes, i % kLanes) * col_stride];
    }
  }

  // Further rows of x come back to weights that are still in the cache.
  const std::int64_t cached = ceil_div(kWeightsPerThread / 4, product.window.cols);
  const std::int64_t grain = ceil_div(kWeightsPerThread / ceil_div(a.rows, 2), product.window.cols);
  parallel_for(product.window.rows, grain, [&](std::int64_t begin, std::int64_t end) {
    for (; begin < end; begin += cached) {
      const std::int64_t stop = std::min(begin + cached, end);
      int row = 0;
      for (; a.rows - row >= kRowsAtOnce; row += kRowsAtOnce) {
        multiply_rows<Reader, kRowsAtOnce>(product, row, begin, stop);
      }
      if (a.rows - row >= 2) multiply_rows<Reader, 2>(product, row, begin, stop);
      if (a.rows % 2 != 0) multiply_rows<Reader, 1>(product, a.rows - 1, begin, stop);
    }
  });
}

}  // namespace

bool decodes_in_registers(const Matrix& weights, DType dtype, const Encoding& encoding,
                          std::int64_t k) {
  return (encoding.scales.quantized() || is_half(dtype)) && weights.col_stride == 1 && k >= kStep &&
         has_avx2();
}

void multiply_few_rows(const Panel<float>& a, const Matrix& weights, DType dtype,
                       const Encoding& encoding, const Window& window, const Panel<float>& sums,
                       bool accumulate) {
  const Product product{
      nullptr, a.rows, window.cols / kStep, {weights, encoding.scales, encoding.k},
      window,  sums,   accumulate};
  if (encoding.scales.quantized()) {
    formats::with_codec(encoding.scales.format, [&]<class Codec>(Codec) {
      multiply_steps<avx2::Reader<Codec>>(a, product);
    });
  } else if (dtype == DType::Float16) {
    multiply_steps<HalfReader<DType::Float16>>(a, product);
  } else {
    multiply_steps<HalfReader<DType::BFloat16>>(a, product);
  }

  // What is left of each row is less than a step, and goes through panels.
  const auto left = static_cast<int>(window.cols % kStep);
  if (left == 0) return;
  constexpr int kRows = 64;
  const std::int64_t done = window.cols - left;
  const Panel<float> rest{a.data + done * a.col_stride(), a.rows, left, a.pitch, a.by_columns};
  parallel_for(
      ceil_div(window.rows, kRows), kWeightsPerThread / kRows / kStep, [&](auto begin, auto end) {
        float buffer[kRows * kStep];
        for (std::int64_t first = begin * kRows; first < end * kRows; first += kRows) {
          const auto rows = static_cast<int>(std::min<std::int64_t>(kRows, window.rows - first));
          const Window tail{window.row + first, window.col + done, rows, left};
          multiply(rest, decode_panel(weights, dtype, encoding, tail, buffer),
                   {sums.data + first, sums.rows, rows, sums.pitch}, true);
        }
      });
}

#else

bool decodes_in_registers(const Matrix&, DType, const Encoding&, std::int64_t) { return false; }

void multiply_few_rows(const Panel<float>&, const Matrix&, DType, const Encoding&, const Window&,
                       const Panel<float>&, bool) {
  throw Error("this CPU has no reader of weights");
}

#endif

}  // namespace tilewright::cpu
