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

struct Vectors {
  __m256 of[8];

  TW_AVX2_INLINE void operator()(int index, __m256 vector) { of[index] = vector; }

  TW_AVX2_INLINE void store(avx2::InOrder, float* to) const {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) _mm256_storeu_ps(to + avx2::kLanes * i, of[i]);
  }

  // Each half of four vectors is a transposed square of 16 values.
  TW_AVX2_INLINE void store(avx2::NibbleOrder, float* to) const {
#pragma GCC unroll 2
    for (int first = 0; first < 8; first += 4, to += 16) {
      const __m256 ab01 = _mm256_unpacklo_ps(of[first], of[first + 1]);
      const __m256 ab23 = _mm256_unpackhi_ps(of[first], of[first + 1]);
      const __m256 cd01 = _mm256_unpacklo_ps(of[first + 2], of[first + 3]);
      const __m256 cd23 = _mm256_unpackhi_ps(of[first + 2], of[first + 3]);
      _mm256_storeu2_m128(to + 32, to, _mm256_shuffle_ps(ab01, cd01, 0x44));
      _mm256_storeu2_m128(to + 36, to + 4, _mm256_shuffle_ps(ab01, cd01, 0xEE));
      _mm256_storeu2_m128(to + 40, to + 8, _mm256_shuffle_ps(ab23, cd23, 0x44));
      _mm256_storeu2_m128(to + 44, to + 12, _mm256_shuffle_ps(ab23, cd23, 0xEE));
    }
  }
};

template <class Reader>
TW_TARGET_AVX2 void decode_steps(const QuantizedMatrices& q, const Place& at, std::int64_t count,
                                 float* to) {
  const Reader reader(q, {at.matrix, at.row, 0});
  for (std::int64_t done = 0; done < count; done += avx2::kStep) {
    Vectors vectors;
    reader.read(at.col + done, vectors);
    vectors.store(typename Reader::Order{}, to + done);
  }
}

#endif

}  // namespace

void decode_row(const QuantizedMatrices& q, Place at, std::int64_t count, float* to) {
  std::int64_t done = 0;
#ifdef __x86_64__
  if (q.packed.col_stride == 1 && has_avx2()) {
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
