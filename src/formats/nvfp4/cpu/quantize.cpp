#include <mutex>

#include "cpu/element.hpp"
#include "cpu/parallel.hpp"
#include "cpu/vectorize.hpp"
#include "formats/nvfp4/problem.hpp"

namespace tilewright::cpu {
namespace {

using nvfp4::kBlock, nvfp4::QuantizedRows;
using BlockIndex = QuantizedRows::BlockIndex;

constexpr std::int64_t kBlocksPerThread = 1 << 11;

// Calls `body(T{}, at, count)` on ranges of `count` blocks from `at` on, which cover every group.
template <class Body>
void for_each_range(const QuantizedRows& rows, const Body& body) {
  for (std::int64_t index = 0; index < rows.groups.count; ++index) {
    const Group group = rows.groups[index];
    parallel_for(group.rows * rows.blocks, kBlocksPerThread, [&](auto begin, auto end) {
      with_floating_type(rows.dtype, [&](auto element) {
        body(element, BlockIndex{index, group, begin / rows.blocks, begin % rows.blocks},
             end - begin);
      });
    });
  }
}

void step(const QuantizedRows& rows, BlockIndex& at) {
  if (++at.block < rows.blocks) return;
  at.block = 0;
  ++at.row;
}

template <class T>
void load_block(const T* first, std::int64_t stride, float (&values)[kBlock]) {
  Wide<T> wide[kBlock];
  widen(first, wide, kBlock, stride);
  std::ranges::transform(wide, values, [](auto value) { return static_cast<float>(value); });
}

template <class T>
void store_block(nvfp4::Block block, float global_scale, T* first, std::int64_t stride) {
  Wide<T> values[kBlock];
  nvfp4::decode_block(block, global_scale, values);
  narrow(values, first, kBlock, stride);
}

template <class T>
void round_row(const nvfp4::RoundRowsProblem& problem, std::int64_t row) {
  const Matrix &in = problem.in, &out = problem.out;
  float values[kBlock];
  nvfp4::Magnitude amax = 0;
  for (std::int64_t block = 0; block < problem.blocks; ++block) {
    load_block(problem.block_at<const T>(in, row, block), in.col_stride, values);
    amax = nvfp4::largest_finite(values, amax);
  }
  const float global_scale = nvfp4::global_scale_for(amax);
  for (std::int64_t block = 0; block < problem.blocks; ++block) {
    load_block(problem.block_at<const T>(in, row, block), in.col_stride, values);
    store_block(nvfp4::encode_block(values, global_scale), global_scale,
                problem.block_at<T>(out, row, block), out.col_stride);
  }
}

}  // namespace

void run(const nvfp4::AmaxProblem& problem) {
  std::mutex mutex;
  for_each_range(problem.rows, [&]<class T>(T, BlockIndex at, std::int64_t count) {
    nvfp4::Magnitude largest = 0;
    vectorized([&] {
      for (; count > 0; --count, step(problem.rows, at)) {
        float values[kBlock];
        load_block(problem.rows.values_at<const T>(at), problem.rows.dense.col_stride, values);
        largest = nvfp4::largest_finite(values, largest);
      }
    });
    const std::scoped_lock lock(mutex);
    problem.amax[at.group.matrix] = std::max(problem.amax[at.group.matrix], largest);
  });
}

void run(const nvfp4::QuantizeProblem& problem) {
  const QuantizedRows& rows = problem.rows;
  for_each_range(rows, [&]<class T>(T, BlockIndex at, std::int64_t count) {
    const float global_scale = problem.global_scale(at.group.matrix);
    if (at.row == 0 && at.block == 0) problem.keep(at.group.matrix, global_scale);
    vectorized([&] {
      for (; count > 0; --count, step(rows, at)) {
        float values[kBlock];
        load_block(rows.values_at<const T>(at), rows.dense.col_stride, values);
        rows.store(at, problem.least_error ? nvfp4::encode_block<true>(values, global_scale)
                                           : nvfp4::encode_block(values, global_scale));
      }
    });
  });
}

void run(const nvfp4::RoundRowsProblem& problem) {
  const std::int64_t grain = ceil_div(kBlocksPerThread, problem.blocks);
  parallel_for(problem.rows.count, grain, [&](auto begin, auto end) {
    with_floating_type(problem.dtype, [&]<class T>(T) {
      for (auto index = begin; index < end; ++index) {
        const Group row = problem.rows[index];
        if (row.rows != 0) vectorized([&] { round_row<T>(problem, row.offset); });
      }
    });
  });
}

}  // namespace tilewright::cpu
