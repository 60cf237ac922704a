// A stable counting sort in one launch. Each CTA owns a span of experts and reads every id, so it
// can count for itself the rows that come before its own, and CTAs never wait for each other. Each
// warp takes a slice of the routes: first to count them, then to place them.
#include "device/launch.cuh"
#include "device/vector.cuh"
#include "moe/cuda/kernels.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kMostWarps = 32;
constexpr int kLongestSpan = 256;
constexpr int kIdsInFlight = 8;
constexpr int kNoExpert = std::numeric_limits<int>::max();

// Calls `body(route, expert)` with the whole warp, on 32 routes at a time and in their order.
// Beyond `end`, and for an id out of range, the expert is kNoExpert.
template <class Id, class Body>
TW_DEVICE void for_each_route(const Routes& routes, int begin, int end, const Body& body) {
  const int lane = threadIdx.x % kWarpSize;
  const auto* ids = static_cast<const Id*>(routes.ids.data);
  for (int first = begin; first < end; first += kIdsInFlight * kWarpSize) {
    Id loaded[kIdsInFlight];
#pragma unroll
    for (int i = 0; i < kIdsInFlight; ++i) {
      const int route = first + i * kWarpSize + lane;
      loaded[i] = route < end ? ids[route * routes.ids.stride] : ~Id{0};
    }
#pragma unroll
    for (int i = 0; i < kIdsInFlight; ++i) {
      const bool valid = loaded[i] < static_cast<Id>(routes.experts);
      body(first + i * kWarpSize + lane, valid ? static_cast<int>(loaded[i]) : kNoExpert);
    }
  }
}

// Id is unsigned, which puts negative ids out of range too.
template <class Id>
__global__ void __launch_bounds__(kMostWarps* kWarpSize)
    sort_kernel(SortProblem problem, int span) {
  __shared__ int next_rows[kMostWarps][kLongestSpan];  // counted from the expert's first
  __shared__ int totals[kLongestSpan];
  __shared__ int offsets[kLongestSpan];
  __shared__ int earlier_rows[kMostWarps];

  const Routes& routes = problem.routes;
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int warps = blockDim.x / kWarpSize;
  const int first_expert = blockIdx.x * span;
  const int owned = min(span, static_cast<int>(routes.experts) - first_expert);
  const auto owns = [&](int expert) {
    return expert >= first_expert && expert - first_expert < owned;
  };
  const int count = static_cast<int>(routes.count());
  const int slice = round_up(ceil_div(count, warps), kWarpSize);
  const int begin = min(warp * slice, count);
  const int end = min(begin + slice, count);

  for (int own = lane; own < owned; own += kWarpSize) next_rows[warp][own] = 0;
  __syncwarp();
  wait_for_previous_kernel();

  int earlier = 0;
  for_each_route<Id>(routes, begin, end, [&](int route, int expert) {
    earlier += expert < first_expert ? 1 : 0;
    if (owns(expert)) atomicAdd(&next_rows[warp][expert - first_expert], 1);
    if (blockIdx.x == 0 && expert == kNoExpert && route < end) problem.route_rows[route] = -1;
  });
  earlier = __reduce_add_sync(~0U, earlier);
  if (lane == 0) earlier_rows[warp] = earlier;
  __syncthreads();

  for (int own = threadIdx.x; own < owned; own += blockDim.x) {
    int total = 0;
    for (int other = 0; other < warps; ++other) {
      const int rows = next_rows[other][own];
      next_rows[other][own] = total;
      total += rows;
    }
    totals[own] = total;
  }
  __syncthreads();

  for (int own = threadIdx.x; own < owned; own += blockDim.x) {
    int offset = 0;
    for (int other = 0; other < warps; ++other) offset += earlier_rows[other];
    for (int before = 0; before < own; ++before) offset += totals[before];
    offsets[own] = offset;
    problem.offsets[first_expert + own] = offset;
    problem.rows[first_expert + own] = totals[own];
  }
  __syncthreads();

  for_each_route<Id>(routes, begin, end, [&](int route, int expert) {
    const unsigned placing = __ballot_sync(~0U, owns(expert));
    if (owns(expert)) {
      const int own = expert - first_expert;
      const unsigned peers = __match_any_sync(placing, own);
      const int rank = __popc(peers & ((1U << lane) - 1));
      const int next = next_rows[warp][own];
      __syncwarp(placing);
      if (rank == 0) next_rows[warp][own] = next + __popc(peers);
      const int row = offsets[own] + next + rank;
      problem.route_rows[route] = row;
      problem.row_tokens[row] = route / static_cast<int>(routes.top_k);
    }
    __syncwarp();
  });
}

}  // namespace

void run(const SortProblem& problem, void* stream) {
  constexpr std::int64_t kPreferredCtas = 64;  // Each reads every id, so more only add traffic.
  const Routes& routes = problem.routes;
  const auto span = std::min<std::int64_t>(ceil_div(routes.experts, kPreferredCtas), kLongestSpan);
  const auto warps =
      std::min<std::int64_t>(ceil_div(std::max(routes.count(), span), kWarpSize), kMostWarps);
  const LaunchShape shape{grid_size(ceil_div(routes.experts, span)),
                          static_cast<unsigned>(warps * kWarpSize)};
  if (routes.ids.dtype == DType::Int64) {
    launch<sort_kernel<std::uint64_t>>(shape, stream, problem, static_cast<int>(span));
  } else {
    launch<sort_kernel<std::uint32_t>>(shape, stream, problem, static_cast<int>(span));
  }
}

}  // namespace tilewright::gpu
