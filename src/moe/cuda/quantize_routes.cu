// A warp rounds one route's row to FP8. It reads the row twice if that has one scale, and a half of
// it holds a block of 128 in registers.
#include "device/launch.cuh"
#include "device/reduce.cuh"
#include "formats/fp8/cuda/encode.cuh"
#include "moe/cuda/kernels.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kWarps = 4;

template <class T>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    quantize_routes_kernel(const __grid_constant__ QuantizeRoutesProblem problem) {
  const std::int64_t route = std::int64_t{blockIdx.x} * kWarps + threadIdx.y;
  wait_for_previous_kernel();
  if (route >= problem.routes.count) return;
  const Group group = problem.routes[route];
  if (group.rows == 0) return;
  const std::int64_t source = problem.source_row(route, group);

  // The whole warp calls `body(col, count, octet)`, with a count of 0 past the end.
  const auto for_each_octet = [&](const auto& body) {
#pragma unroll 2
    for (std::int64_t first = 0; first < problem.width; first += kWarpSize * kOctet) {
      const std::int64_t col = first + threadIdx.x * kOctet;
      const int count =
          static_cast<int>(max(min(problem.width - col, std::int64_t{kOctet}), std::int64_t{0}));
      float octet[kOctet];
      widen_octet<T>(load_octet<T>(problem.dense, {0, source, col}, count), octet);
      body(col, count, octet);
    }
  };
  const auto scale_among = [](formats::Magnitude largest, unsigned lanes) {
    return fp8::scale_for(
        warp_all_reduce(largest, lanes, [](auto left, auto right) { return max(left, right); }));
  };

  float scale = problem.given_scale(group.matrix);
  if (!problem.is_given && !problem.in_blocks) {
    formats::Magnitude largest = 0;
    for_each_octet(
        [&](auto, int, const auto& octet) { largest = formats::largest_finite(octet, largest); });
    scale = scale_among(largest, kWarpSize);
  }
  for_each_octet([&](std::int64_t col, int count, const auto& octet) {
    constexpr int kBlock = QuantizeRoutesProblem::kBlock;
    if (problem.in_blocks) scale = scale_among(formats::largest_finite(octet, 0), kBlock / kOctet);
    if (count == 0) return;
    if (problem.in_blocks ? col % kBlock == 0 : col == 0) *problem.scale_at(group, col) = scale;
    formats::Magnitude largest = 0;
    for (const float value : octet) largest = max(largest, formats::magnitude_of(value));
    store(problem.codes_at(group, col), 1, Mask<kOctet>(0, count),
          is_in_range(largest, scale) ? encode_quickly(octet, scale) : encode(octet, scale));
  });
}

}  // namespace

void run(const QuantizeRoutesProblem& problem, void* stream) {
  const LaunchShape shape{grid_size(ceil_div(problem.routes.count, kWarps)), {kWarpSize, kWarps}};
  if (problem.dtype == DType::Float16)
    return launch<quantize_routes_kernel<Half>>(shape, stream, problem);
  launch<quantize_routes_kernel<BFloat16>>(shape, stream, problem);
}

}  // namespace tilewright::gpu
