// Attention of many queries on Hopper, by the method of FlashAttention-3 (Shah et al., 2024): one
// persistent, warp-specialised CTA per SM, in which producers feed rings of stages by TMA, and two
// or three consumer warpgroups take turns on the tensor cores.
#include "attention/cuda/kernels.hpp"
#include "attention/cuda/sm90/consumer.cuh"
#include "attention/cuda/sm90/producer.cuh"
#include "device/launch.cuh"
#include "device/sm90/tensor_map.hpp"

namespace tilewright::gpu::sm90 {
namespace flash {
namespace {

template <class T, class Shared>
__global__ void __launch_bounds__(Shared::kThreads, 1)
    prefill_kernel(const __grid_constant__ Params params) {
  // The shuffle tells the compiler that a warp branches as one.
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / kWarpSize), 0);
  if (threadIdx.x == 0) {
    Shared::queries().init(Shared::kConsumerWarps);
    Shared::keys().init(Shared::kConsumerWarps);
    Shared::values().init(Shared::kConsumerWarps);
    Shared::landed().init(1);
    ptx::fence_barrier_init();
  } else if (threadIdx.x == kWarpSize) {
    ptx::prefetch_map(params.q);
    ptx::prefetch_map(params.k);
    ptx::prefetch_map(params.v);
  }
  __syncthreads();
  wait_for_previous_kernel();

  if (warp < 4) {
    ptx::shrink_registers<Shared::kConsumers == 2 ? 40 : 32>();
    Producer<T, Shared> producer(params);
    if (warp == 0) {
      producer.load_queries();
    } else if (warp == 1) {
      producer.template load_keys<false>();
    } else if (warp == 2) {
      producer.template load_keys<true>();
    }
  } else {
    ptx::grow_registers<Shared::kConsumers == 2 ? 232 : 160>();
    Consumer<T, Shared>(params, warp - 4).run();
  }
}

Schedule schedule_for(const attn::Problem& problem, const Target& target, int tile_queries) {
  const int heads = problem.sequences * problem.heads;
  const std::int64_t head_bytes = std::int64_t{4} * problem.most_keys * problem.head_size;
  const std::int64_t fitting =
      std::max<std::int64_t>(target.l2_cache_size / 3 / head_bytes, 1) * problem.group();
  const int sections = static_cast<int>(ceil_div<std::int64_t>(heads, fitting));
  return {ceil_div(problem.most_queries, tile_queries), heads,
          round_up(ceil_div(heads, sections), problem.group())};
}

template <class T, class Shared>
void launch_kernel(const attn::Problem& problem, const Target& target, void* stream) {
  const auto map_of = [&](const Matrix& matrix, int rows, int outer, int heads) {
    return make_tensor_map(matrix, MapElement::Bits16, rows, problem.head_size, outer, heads, kBox);
  };
  const bool is_paged = problem.page_table != nullptr;
  const int query_rows = problem.query_starts != nullptr ? problem.rows : problem.most_queries;
  const int key_rows = is_paged ? attn::kPageKeys : problem.most_keys;
  const int outer = is_paged ? problem.pages : problem.sequences;
  const Params params{map_of(problem.q, query_rows, problem.sequences, problem.heads),
                      map_of(problem.k, key_rows, outer, problem.kv_heads),
                      map_of(problem.v, key_rows, outer, problem.kv_heads),
                      problem,
                      Scoring::of(problem),
                      schedule_for(problem, target, Shared::kQueries)};
  const unsigned ctas = std::min(params.schedule.items(), target.sm_count);
  launch<prefill_kernel<T, Shared>>({ctas, Shared::kThreads, Shared::kBytes}, stream, params);
}

}  // namespace
}  // namespace flash

void prefill(const attn::Problem& problem, const Target& target, void* stream) {
  with_type_and_head(problem, [&]<class T, int kHead>(T, Constant<kHead>) {
    if constexpr (kIs16BitFloat<T>) {
      // With small heads the softmax takes longer than the products, so it takes three to hide it.
      flash::launch_kernel<T, flash::Layout<kHead, kHead == 64 ? 3 : 2>>(problem, target, stream);
    }
  });
}

}  // namespace tilewright::gpu::sm90
