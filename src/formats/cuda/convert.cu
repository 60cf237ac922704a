// Any format to dense values, an octet for each thread; and dense values to MXFP4 or INT4, a block
// for each thread.
#include "device/launch.cuh"
#include "formats/cuda/octets.cuh"
#include "formats/quantize_blocks.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kThreads = 128;

LaunchShape shape_for(const Items& items) {
  return {grid_size(ceil_div(items.count, kThreads)), kThreads};
}

TW_DEVICE std::int64_t item_index() { return std::int64_t{blockIdx.x} * kThreads + threadIdx.x; }

template <class T>
__global__ void __launch_bounds__(kThreads)
    dequantize_kernel(const __grid_constant__ formats::DequantizeProblem problem, Items octets) {
  wait_for_previous_kernel();
  if (item_index() >= octets.count) return;
  const formats::QuantizedMatrices& q = problem.quantized;
  Place at = octets[item_index()];
  at.col *= kOctet;
  const auto count = static_cast<int>(min(q.k - at.col, std::int64_t{kOctet}));
  Packed<Wide<T>, kOctet> values{};
  formats::with_codec(q.scales.format, [&]<class Codec>(Codec) {
    q.decode<Codec>(at, count, q.scales.global(at.matrix), values.values);
  });
  store(formats::element_at<T>(problem.dense, at), problem.dense.col_stride, Mask<kOctet>(0, count),
        narrow<T>(values));
}

template <class Codec, class T>
__global__ void __launch_bounds__(kThreads)
    quantize_blocks_kernel(const __grid_constant__ formats::QuantizeBlocksProblem problem,
                           Items blocks) {
  wait_for_previous_kernel();
  if (item_index() >= blocks.count) return;
  formats::quantize_block<Codec>(problem, blocks[item_index()], [&](const Place& at, auto& octet) {
    widen_octet<T>(load_octet<T>(problem.dense, at, kOctet), octet);
    return static_cast<const float*>(octet);
  });
}

}  // namespace

void run(const formats::DequantizeProblem& problem, void* stream) {
  const Items octets(problem, ceil_div(problem.quantized.k, kOctet));
  with_floating_type(problem.dtype, [&]<class T>(T) {
    launch<dequantize_kernel<T>>(shape_for(octets), stream, problem, octets);
  });
}

void run(const formats::QuantizeBlocksProblem& problem, void* stream) {
  const Items blocks(problem, problem.blocks_per_row());
  formats::with_block_codec(problem.quantized.scales.format, [&]<class Codec>(Codec) {
    with_floating_type(problem.dtype, [&]<class T>(T) {
      launch<quantize_blocks_kernel<Codec, T>>(shape_for(blocks), stream, problem, blocks);
    });
  });
}

}  // namespace tilewright::gpu
