#include "formats/quantize_blocks.hpp"

#include <vector>

#include "cpu/parallel.hpp"
#include "cpu/vectorize.hpp"
#include "formats/cpu/floats.hpp"

namespace tilewright::cpu {

void run(const formats::QuantizeBlocksProblem& problem) {
  constexpr std::int64_t kValuesPerThread = 1 << 15;
  const Scales& scales = problem.quantized.scales;
  const std::int64_t k = problem.quantized.k, per_row = problem.blocks_per_row();
  const std::int64_t side = per_row == 1 ? k : std::int64_t{1} << scales.log_cols;
  parallel_for(
      problem.matrices * problem.rows * per_row, ceil_div(kValuesPerThread, side),
      [&](auto begin, auto end) {
        std::vector<float> values(side);
        formats::with_block_codec(scales.format, [&]<class Codec>(Codec) {
          for (auto index = begin; index < end; ++index) {
            const std::int64_t row = index / per_row, first = index % per_row * side;
            const formats::Place block{row / problem.rows, row % problem.rows, index % per_row};
            load_floats(problem, {block.matrix, block.row, first}, std::min(side, k - first),
                        values.data());
            vectorized([&] {
              formats::quantize_block<Codec>(problem, block, [&](const formats::Place& at, auto&) {
                return values.data() + (at.col - first);
              });
            });
          }
        });
      });
}

}  // namespace tilewright::cpu
