// Any format to dense values, an octet for each thread; and dense values to MXFP4 or INT4, a block
// for a few neighbouring lanes.
#include "device/launch.cuh"
#include "formats/cuda/octets.cuh"
#include "formats/quantize_blocks.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kThreads = 128;

LaunchShape shape_for(std::int64_t threads) {
  return {grid_size(ceil_div(threads, kThreads)), kThreads};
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

/// Lanes that share a block, so that their loads and stores lie side by side.
struct Lanes {
  int log_size;

  TW_DEVICE int size() const { return 1 << log_size; }
  TW_DEVICE int rank() const { return static_cast<int>(threadIdx.x) & (size() - 1); }

  template <class Bits>
  TW_DEVICE Bits greatest(Bits own) const {
    const unsigned team = ~0U >> (32 - size()) << (threadIdx.x % 32 - rank());
    for (int distance = 1; distance < size(); distance *= 2) {
      own = std::max(own, __shfl_xor_sync(team, own, distance));
    }
    return own;
  }

  static TW_DEVICE void store(std::uint8_t* bytes, std::int64_t stride, std::uint32_t word) {
    if (stride != 1 || reinterpret_cast<std::uintptr_t>(bytes) % 4 != 0) {
      return formats::OneThread::store(bytes, stride, word);
    }
    *reinterpret_cast<std::uint32_t*>(bytes) = word;
  }
};

template <class Codec, class T>
__global__ void __launch_bounds__(kThreads)
    quantize_blocks_kernel(const __grid_constant__ formats::QuantizeBlocksProblem problem,
                           Items blocks, Lanes lanes) {
  wait_for_previous_kernel();
  const std::int64_t block = item_index() >> lanes.log_size;
  if (block >= blocks.count) return;
  formats::quantize_block<Codec>(
      problem, blocks[block],
      [&](const Place& at, auto& octet) {
        widen_octet<T>(load_octet<T>(problem.dense, at, kOctet), octet);
        return static_cast<const float*>(octet);
      },
      lanes);
}

}  // namespace

void run(const formats::DequantizeProblem& problem, void* stream) {
  const Items octets(problem, ceil_div(problem.quantized.k, kOctet));
  with_floating_type(problem.dtype, [&]<class T>(T) {
    launch<dequantize_kernel<T>>(shape_for(octets.count), stream, problem, octets);
  });
}

void run(const formats::QuantizeBlocksProblem& problem, void* stream) {
  const Items blocks(problem, problem.blocks_per_row());
  // Four lanes read two sectors at a time, and a whole row gets a warp.
  const Lanes lanes{std::clamp(problem.quantized.scales.log_cols - 5, 2, 5)};
  formats::with_block_codec(problem.quantized.scales.format, [&]<class Codec>(Codec) {
    with_floating_type(problem.dtype, [&]<class T>(T) {
      launch<quantize_blocks_kernel<Codec, T>>(shape_for(blocks.count << lanes.log_size), stream,
                                               problem, blocks, lanes);
    });
  });
}

}  // namespace tilewright::gpu
