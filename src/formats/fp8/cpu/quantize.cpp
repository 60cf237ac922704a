#include <atomic>

#include "cpu/parallel.hpp"
#include "cpu/vectorize.hpp"
#include "formats/cpu/floats.hpp"
#include "formats/fp8/problem.hpp"

namespace tilewright::cpu {
namespace {

using formats::Magnitude, formats::Place;
using fp8::Pass;

constexpr std::int64_t kValuesPerThread = 1 << 15;
constexpr int kAtOnce = 128;

void quantize_segment(const fp8::QuantizeProblem& problem, const Place& start) {
  const std::int64_t end = start.col + problem.length_of(start);
  float values[kAtOnce];
  const auto for_each_part = [&](const auto& body) {
    for (Place at = start; at.col < end; at.col += kAtOnce) {
      const auto count = std::min<std::int64_t>(kAtOnce, end - at.col);
      load_floats(problem, at, count, values);
      std::fill(values + count, values + kAtOnce, 0);
      body(at, count);
    }
  };

  Magnitude largest = 0;
  if (problem.pass == Pass::Whole || problem.pass == Pass::Measure) {
    for_each_part([&](const Place&, auto) { largest = formats::largest_finite(values, largest); });
  }
  if (problem.pass == Pass::Measure) {
    const std::atomic_ref amax(*problem.amax_at(start));
    Magnitude seen = amax;
    while (seen < largest && !amax.compare_exchange_weak(seen, largest)) {
    }
    return;
  }

  const float divisor = problem.divisor(start, largest);
  problem.keep(start, divisor);
  for_each_part([&](const Place& at, std::int64_t count) {
    std::uint8_t codes[kAtOnce];
    for (int i = 0; i < kAtOnce; ++i) codes[i] = fp8::encode_value(values[i], divisor);
    std::uint8_t* to = problem.quantized.codes_at<fp8::Codec>(at);
    const std::int64_t stride = problem.quantized.packed.col_stride;
    for (std::int64_t i = 0; i < count; ++i) to[i * stride] = codes[i];
  });
}

}  // namespace

void run(const fp8::QuantizeProblem& problem) {
  const std::int64_t k = problem.quantized.k;
  parallel_for(problem.matrices * problem.rows, ceil_div(kValuesPerThread, k),
               [&](auto begin, auto end) {
                 vectorized([&] {
                   for (auto row = begin; row < end; ++row) {
                     for (Place at{row / problem.rows, row % problem.rows, 0}; at.col < k;
                          at.col += problem.length_of(at)) {
                       quantize_segment(problem, at);
                     }
                   }
                 });
               });
}

}  // namespace tilewright::cpu
