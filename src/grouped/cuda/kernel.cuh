// The grouped GEMM of every GPU tier: persistent and warp-specialised. It computes the transposed
// result, so the weights are the MMA's A operand and are decoded in registers, and a group's rows
// of x ("tokens") are B, in shared memory. A CTA has four consumer warpgroups, so that some keep
// the tensor cores busy while others decode, and a producer warp for each.
#pragma once

#include "device/dispatch.cuh"
#include "device/launch.cuh"
#include "device/ptx/opaque.cuh"
#include "device/ptx/shared.cuh"
#include "grouped/cuda/epilogue.cuh"
#include "grouped/cuda/nvfp4_weights.cuh"
#include "grouped/cuda/producer.cuh"

namespace tilewright::gpu::grouped {

/// A tier's MMAs, defined in its folder. `multiply<T, kWidth>(sums, fragments, stage, at)` adds
/// a warp's fragments times kWidth tokens to the sums: those of the swizzle atom `at.atom` bytes
/// into `stage`, from its k-step `at.step` on. `end_stage` waits for that. Registers allow
/// `kUnrolled` batches to be scheduled together.
template <GemmFamily kFamily>
struct Multiplier;

struct BatchOffset {
  unsigned atom;
  unsigned step;
};

/// For a tier whose MMAs are synchronous.
struct SynchronousMultiplier {
  static TW_DEVICE void become_producer() {}
  static TW_DEVICE void become_consumer() {}
  template <class Sums>
  static TW_DEVICE void end_stage(Sums& /*sums*/) {}
};

template <GemmFamily kFamily, class Weights>
class Consumer {
 public:
  TW_DEVICE Consumer(const Params& params, std::byte* shared, int warp)
      : params_(params), memory_(params, shared), role_{warp / 4, params.log_splits} {}

  TW_DEVICE void run(int warp) {
    // The producers are still looking for their first tile.
    if (warp == 0 && ptx::elect_one()) pipeline_.init();
    if constexpr (kFamily == GemmFamily::Wgmma) {
      if (warp == 0) ptx::fence_barrier_init();
      if (warp == 1) prefetch_maps(params_.maps[0], params_.loads[0]);
    }
    Pipeline::wait_for_init();

    for (unsigned count = 0;; ++count) {
      pipeline_.wait_full();
      const TileInfo& tile_info = memory_.tile_info(count);
      const Tile& tile = tile_info.tile;
      // The shuffle tells the compiler that a warp branches as one.
      const int tokens = __shfl_sync(~0U, tile.tokens, 0);
      if (tokens == 0) return;

      ptx::pin(warp);  // or what follows from it is hoisted, and takes registers
      role_.warpgroup = warp / 4;
      Sums<kMaxTokens> sums;
      with_constant<kMaxTokens / kStep>((tokens - 1) / kStep, [&]<int kIndex>(Constant<kIndex>) {
        multiply<(kIndex + 1) * kStep>(sums, tile, warp);
      });
      const GroupedProduct& product = params_.problem.products[tile.product];
      ptx::pin(warp);
      const Epilogue<T> epilogue(memory_.epilogue_buffers(), warp, {warp / 4, role_.log_splits});
      epilogue.finish_tile(product, tile_info, params_.store_paths[tile.product], sums,
                           deferred_scale(product));
    }
  }

 private:
  using T = typename Weights::Element;
  static constexpr auto kGeometry = SharedMemory<kFamily, Weights>::kGeometry;
  static constexpr int kStep = kGeometry.width_step(), kMaxTokens = kGeometry.max_tokens;

  template <int kWidth>
  using Sums = Wide<T>[1][kWidth / 2];

  static TW_DEVICE float deferred_scale(const GroupedProduct& product) {
    if constexpr (Weights::kTakesQuantizedTokens) {
      if (product.a.quantized()) return Weights::kDeferredScale * TokenDecoder<T>::kDeferredScale;
    }
    return Weights::kDeferredScale;
  }

  // The main loop, for each width that a tile can have.
  template <int kWidth>
  TW_DEVICE void multiply(Sums<kMaxTokens>& results, const Tile& tile, int warp) {
    const LoadPlan& loads = params_.loads[tile.product];
    const typename Weights::Reader reader(warp % 4, loads);
    constexpr int kAtomPitch = kWidth * kSwizzleBytes;
    Sums<kWidth> sums = {};
    const int blocks = loads.blocks;
    int block = role_.split();
#pragma unroll 1
    do {
      pipeline_.wait_full();
      if constexpr (kFamily == GemmFamily::Wgmma) {
        // cp.async writes through the generic proxy, and wgmma reads through the async one. A
        // producer could fence only by waiting for its copies, which would drain the pipeline.
        if (Producer<kFamily, Weights>::template leaves_fence_to_consumers<kWidth>(loads)) {
          ptx::fence_async_proxy();
        }
      }
      const std::byte* tokens = memory_.token_tile(pipeline_.stage(), role_);
      reader.template for_each_batch<Multiplier<kFamily>::kUnrolled, kWidth>(
          memory_.weight_rows(pipeline_.stage(), role_), block,
          [&](unsigned batch, Fragments& fragments) {
            Multiplier<kFamily>::template multiply<T, kWidth>(
                sums[0], fragments, tokens, {batch / 2 * kAtomPitch, batch % 2 * kSteps});
          });
      Multiplier<kFamily>::end_stage(sums);
      pipeline_.release();
    } while ((block += role_.splits()) < blocks);
#pragma unroll
    for (int i = 0; i < kMaxTokens / 2; ++i) results[0][i] = i < kWidth / 2 ? sums[0][i] : 0;
  }

  const Params& params_;
  SharedMemory<kFamily, Weights> memory_;
  Role role_;
  Pipeline pipeline_ = memory_.pipeline();
};

template <GemmFamily kFamily, class Weights>
__global__ void __launch_bounds__(GroupedGeometry::kThreads, 1)
    grouped_kernel(const __grid_constant__ Params params) {
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
  wait_for_previous_kernel();

  if (warp >= GroupedGeometry::kWarps) {
    Multiplier<kFamily>::become_producer();
    Producer<kFamily, Weights>(params, ptx::swizzled_shared, warp % 4).run();
  } else {
    Multiplier<kFamily>::become_consumer();
    Consumer<kFamily, Weights>(params, ptx::swizzled_shared, warp).run(warp);
  }
}

template <GemmFamily kFamily, class Weights>
void launch_with(const Launch& request) {
  Params params = make_params(request, SharedMemory<kFamily, Weights>::kGeometry);
  if constexpr (kFamily == GemmFamily::Wgmma) map_operands<Weights>(params);
  const Groups& groups = request.problem.groups;
  const auto at_most_sms = [&](std::int64_t count) {
    return std::min<std::int64_t>(count, request.target.sm_count);
  };
  const std::int64_t ctas =
      at_most_sms(at_most_sms(groups.count * ceil_div(groups.max_rows, request.plan.tile_tokens)) *
                  params.tiling.column_tiles);
  launch<grouped_kernel<kFamily, Weights>>(
      {static_cast<unsigned>(ctas), GroupedGeometry::kThreads, request.plan.shared_bytes},
      request.stream, params);
}

template <GemmFamily kFamily, class T>
void launch_nvfp4(const Launch& request) {
  if constexpr (kFamily == GemmFamily::Wgmma) {
    constexpr int kDeep = GroupedGeometry::kDeepAtoms;
    if (request.plan.atoms == kDeep) return launch_with<kFamily, Nvfp4Weights<T, kDeep>>(request);
    if (!request.problem.has_quantized_tokens()) {
      return launch_with<kFamily, OrderedNvfp4Weights<T>>(request);
    }
  }
  launch_with<kFamily, Nvfp4Weights<T, 2>>(request);
}

template <GemmFamily kFamily, DType kDType>
void launch_kernel(const Launch& request) {
  using T = ElementType<kDType>;
  if (!request.plan.weight_format) return launch_with<kFamily, DenseWeights<T>>(request);
  if constexpr (kIs16BitFloat<T>) {
    switch (*request.plan.weight_format) {
      case QuantizedFormat::Nvfp4:
        return launch_nvfp4<kFamily, T>(request);
      case QuantizedFormat::Mxfp4:
      case QuantizedFormat::Fp8:
      case QuantizedFormat::Int4:
        throw Error("no GPU kernel reads " + std::string(name_of(*request.plan.weight_format)));
    }
  }
  throw Error("the planned kernel is not in this build");
}

}  // namespace tilewright::gpu::grouped
