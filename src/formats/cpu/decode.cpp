#include "formats/cpu/decode.hpp"

#include <algorithm>

#include "cpu/element.hpp"
#include "cpu/parallel.hpp"

#ifdef __x86_64__
#include "formats/cpu/readers.hpp"
#endif

namespace tilewright::cpu {
namespace {

using formats::kOctet, formats::Place, formats::QuantizedMatrices;

template <class Real>
void decode_octets(const QuantizedMatrices& q, Place at, std::int64_t count, Real* to) {
  formats::with_codec(q.scales.format, [&]<class Codec>(Codec) {
    for (; count > 0; count -= kOctet, at.col += kOctet, to += kOctet) {
      q.decode<Codec>(at, std::min<std::int64_t>(count, kOctet), 1, to);
    }
  });
}

#ifdef __x86_64__

// Stores the values of a step in order.
template <class Order>
struct Store {
  float* to;

  TW_AVX2_INLINE void operator()(int half, const avx2::Quad& quad, __m256 scales) const {
    if constexpr (std::is_same_v<Order, avx2::InOrder>) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i)
        _mm256_storeu_ps(to + Order::col_of(4 * half + i, 0), quad[i] * scales);
    } else {  // each half of the four vectors is a transposed square of 16 values
      const __m256 ab01 = _mm256_unpacklo_ps(quad[0], quad[1]),
                   ab23 = _mm256_unpackhi_ps(quad[0], quad[1]);
      const __m256 cd01 = _mm256_unpacklo_ps(quad[2], quad[3]),
                   cd23 = _mm256_unpackhi_ps(quad[2], quad[3]);
      float* first = to + 16 * half;
      _mm256_storeu2_m128(first + 32, first, _mm256_shuffle_ps(ab01, cd01, 0x44) * scales);
      _mm256_storeu2_m128(first + 36, first + 4, _mm256_shuffle_ps(ab01, cd01, 0xEE) * scales);
      _mm256_storeu2_m128(first + 40, first + 8, _mm256_shuffle_ps(ab23, cd23, 0x44) * scales);
      _mm256_storeu2_m128(first + 44, first + 12, _mm256_shuffle_ps(ab23, cd23, 0xEE) * scales);
    }
  }
};

template <class Reader>
TW_TARGET_AVX2 void decode_steps(const QuantizedMatrices& q, const Place& at, std::int64_t count,
                                 float* to) {
  Reader reader(q, at);
  for (Store<typename Reader::Order> store{to}; store.to < to + count; store.to += avx2::kStep) {
    reader.read(store);
  }
}

#endif

}  // namespace

void decode_row(const QuantizedMatrices& q, Place at, std::int64_t count, float* to) {
  std::int64_t done = 0;
#ifdef __x86_64__
  if (avx2::is_readable(q)) {
    done = count - count % avx2::kStep;
    formats::with_codec(q.scales.format, [&]<class Codec>(Codec) {
      decode_steps<avx2::Reader<Codec>>(q, at, done, to);
    });
  }
#endif
  at.col += done;
  decode_octets(q, at, count - done, to + done);
}

void run(const formats::DequantizeProblem& problem) {
  constexpr std::int64_t kAtOnce = 512, kValuesPerThread = 1 << 15;
  const QuantizedMatrices& q = problem.quantized;
  const std::int64_t per_row = ceil_div(q.k, kAtOnce),
                     grain = kValuesPerThread / std::min(q.k, kAtOnce);
  parallel_for(problem.matrices * problem.rows * per_row, grain, [&](auto begin, auto end) {
    with_floating_type(problem.dtype, [&]<class T>(T) {
      for (auto index = begin; index < end; ++index) {
        const std::int64_t row = index / per_row;
        const Place at{row / problem.rows, row % problem.rows, index % per_row * kAtOnce};
        const std::int64_t count = std::min(kAtOnce, q.k - at.col);
        Wide<T> values[kAtOnce];
        if constexpr (std::is_same_v<T, double>) {
          decode_octets(q, at, count, values);
        } else {
          decode_row(q, at, count, values);
        }
        const float global_scale = q.scales.global(at.matrix);
        for (std::int64_t i = 0; i < count; ++i) values[i] *= global_scale;
        narrow(values, formats::element_at<T>(problem.dense, at), count, problem.dense.col_stride);
      }
    });
  });
}

}  // namespace tilewright::cpu
