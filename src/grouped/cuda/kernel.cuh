// The grouped GEMM of every GPU tier: persistent and warp-specialised. It computes the transposed
// result, so the weights are the MMA's A operand and are decoded in registers, and a group's rows
// of x ("tokens") are B, in shared memory. A CTA has four consumer warpgroups, so that some keep
// the tensor cores busy while others decode, and a producer warp for each.
#pragma once

#include "device/dispatch.cuh"
#include "device/launch.cuh"
#include "device/ptx/opaque.cuh"
#include "device/ptx/shared.cuh"
#include "formats/cuda/decoders.cuh"
#include "grouped/cuda/epilogue.cuh"
#include "grouped/cuda/producer.cuh"
#include "grouped/cuda/quantized_weights.cuh"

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
  using Twin = void;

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
    if (warp == 0 && ptx::elect_one()) pipeline_.init(GroupedGeometry::kWarpgroups);
    if constexpr (kFamily == GemmFamily::Wgmma) {
      if constexpr (kMayHaveTwin) {
        if (warp == 0 && ptx::elect_one()) Twin::init(memory_.twin_barrier());
      }
      if (warp == 0) ptx::fence_barrier_init();
      if (warp == 1) prefetch_maps(params_.maps[0], params_.loads[0]);
    }
    if constexpr (kMayHaveTwin) Twin::announce(params_);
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
      with_constant<kWidest / kStep>((tokens - 1) / kStep, [&]<int kIndex>(Constant<kIndex>) {
        multiply<(kIndex + 1) * kStep>(sums, tile, warp);
      });
      const GroupedProduct& product = params_.problem.products[tile.product];
      ptx::pin(warp);
      const Epilogue<T> epilogue(memory_.epilogue_buffers(), warp, {warp / 4, role_.log_splits});
      if (role_.splits() > 1) epilogue.reduce_splits(sums[0], tile.tokens);
      if (Role{warp / 4, role_.log_splits}.split() > 0) continue;
      if constexpr (kMayHaveTwin) {
        if (!Twin::add_up(params_, sums[0], epilogue.buffer(), memory_.twin_barrier())) continue;
      }
      epilogue.finish_tile(product, tile_info, params_.store_paths[tile.product], sums,
                           tile_info.scale(product, deferred_scale(product)),
                           deferred_scale(product));
    }
  }

 private:
  using T = typename Weights::Element;
  static constexpr auto kGeometry = SharedMemory<kFamily, Weights>::kGeometry;
  static constexpr int kStep = kGeometry.width_step(), kMaxTokens = kGeometry.max_tokens;

  using Twin = typename Multiplier<kFamily>::Twin;
  static constexpr bool kMayHaveTwin = Weights::kAtoms == GroupedGeometry::kDeepAtoms;

  // Scaling the sums of each block takes a second set of them. FP8 goes beyond that width where a
  // row has one scale, which can wait for the end.
  static constexpr int kWidestScaled = kGeometry.widest_scaled();
  static constexpr bool kIsFp8 = Weights::kFormat == QuantizedFormat::Fp8;
  static constexpr int kWidest = Weights::kScalesSums && !kIsFp8 ? kWidestScaled : kMaxTokens;

  // Zero points take the registers that Ampere would unroll with.
  static constexpr int kUnrolled =
      kFamily == GemmFamily::Mma && Weights::kFormat == QuantizedFormat::Int4
          ? 1
          : Multiplier<kFamily>::kUnrolled;

  template <int kWidth>
  using Sums = Wide<T>[1][kWidth / 2];

  static TW_DEVICE float deferred_scale(const GroupedProduct& product) {
    if constexpr (Weights::kTakesQuantizedTokens) {
      if (product.a.quantized()) return Weights::kDeferredScale * TokenDecoder<T>::kDeferredScale;
    }
    return Weights::kDeferredScale;
  }

  template <int kWidth>
  TW_DEVICE void wait_for_stage(const LoadPlan& loads) const {
    pipeline_.wait_full();
    if constexpr (kFamily == GemmFamily::Wgmma) {
      // cp.async writes through the generic proxy, and wgmma reads through the async one. A
      // producer could fence only by waiting for its copies, which would drain the pipeline.
      if (Producer<kFamily, Weights>::template leaves_fence_to_consumers<kWidth>(loads)) {
        ptx::fence_async_proxy();
      }
    }
  }

  // The main loop, for each width that a tile can have.
  template <int kWidth>
  TW_DEVICE void multiply(Sums<kMaxTokens>& results, const Tile& tile, int warp) {
    const LoadPlan& loads = params_.loads[tile.product];
    const GroupedProduct& product = params_.problem.products[tile.product];
    const Scales& scheme = params_.problem.products[0].b;
    const typename Weights::Reader reader({scheme, product, loads, tile, role_, warp % 4});
    constexpr int kAtomPitch = kWidth * kSwizzleBytes;
    constexpr bool kScalesBlocks = Weights::kScalesSums && kWidth <= kWidestScaled;
    Sums<kWidth> sums = {}, scaled = {};
    float row_scales[] = {1, 1};
    const int end = loads.first_block() + loads.blocks;
    int block = loads.first_block() + role_.split();

    const auto scale_sums = [&](const float (&scales)[2]) {
      if constexpr (kScalesBlocks) {
        Multiplier<kFamily>::end_stage(sums);
        if (kIsFp8 && product.token_scales.data != nullptr) scale_tokens(sums[0], tile, block);
#pragma unroll
        for (int i = 0; i < kWidth / 2; ++i) {
          scaled[0][i] = fmaf(sums[0][i], scales[i / 2 % 2], scaled[0][i]);
          sums[0][i] = 0;
        }
      } else {
        row_scales[0] = scales[0], row_scales[1] = scales[1];
      }
    };
#pragma unroll 1
    do {
      wait_for_stage<kWidth>(loads);
      const std::byte* tokens = memory_.token_tile(pipeline_.stage(), role_);
      const std::byte* rows = memory_.weight_rows(pipeline_.stage(), role_);
      const auto multiply_batch = [&](unsigned batch, Fragments& fragments) {
        Multiplier<kFamily>::template multiply<T, kWidth>(
            sums[0], fragments, tokens, {batch / 2 * kAtomPitch, batch % 2 * kSteps});
      };
      if (Weights::is_simple(scheme, rows)) {
        if constexpr (Weights::goes_by_steps(kWidth)) {
          reader.for_each_step(rows, block, [&](unsigned step, auto& fragment) {
            Multiplier<kFamily>::template multiply<T, kWidth>(sums[0], fragment, tokens,
                                                              {step / 4 * kAtomPitch, step % 4});
          });
        } else {
          reader.template for_each_batch<kUnrolled, kWidth, true>(rows, block, multiply_batch,
                                                                  scale_sums);
        }
        if constexpr (!kScalesBlocks) Multiplier<kFamily>::end_stage(sums);
      } else {
        // The rarer form is not unrolled, so a batch must end before its registers are used again.
        const auto finish_batch = [&](unsigned batch, Fragments& fragments) {
          multiply_batch(batch, fragments);
          Multiplier<kFamily>::end_stage(sums);
        };
        reader.template for_each_batch<1, kWidth, false>(rows, block, finish_batch, scale_sums);
      }
      pipeline_.release();
    } while ((block += role_.splits()) < end);
#pragma unroll
    for (int i = 0; i < kMaxTokens / 2; ++i) {
      results[0][i] = i >= kWidth / 2 ? 0
                      : kScalesBlocks ? scaled[0][i]
                                      : sums[0][i] * row_scales[i / 2 % 2];
    }
  }

  template <class W, int kValues>
  TW_DEVICE void scale_tokens(W (&sums)[kValues], const Tile& tile, int block) const {
    const GroupedProduct& product = params_.problem.products[tile.product];
    const std::int64_t k = std::int64_t{block} * kGeometry.block_k();
    if (k >= product.gemm.k) return;
    const Matrix& scales = product.token_scales;
    const float* first = element_at<const float>(scales, {0, 0, tile.first_row, k / 128});
    const int own = ptx::fresh_lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      sums[i] *= first[min(i / 4 * 8 + own + i % 2, tile.tokens - 1) * scales.row_stride];
    }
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
    if constexpr (Weights::kAtoms == GroupedGeometry::kDeepAtoms) {
      Multiplier<kFamily>::Twin::announce(params);
    }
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
  launch<grouped_kernel<kFamily, Weights>>(shape_of(request, params), request.stream, params);
}

template <GemmFamily kFamily>
void launch_dense(const Launch& request) {
  with_floating_type(request.problem.products[0].gemm.dtype, [&]<class T>(T) {
    if constexpr (kIs16BitFloat<T> || kFamily == GemmFamily::Fma) {
      launch_with<kFamily, DenseWeights<T>>(request);
    }
  });
}

template <GemmFamily kFamily, class Decoder>
void launch_decoding(const Launch& request) {
  constexpr int kAtoms = GroupedGeometry::usual_atoms(kFamily, Decoder::kFormat);
  using InOrder = QuantizedWeights<Decoder, kAtoms, false>;
  using Interleaved = QuantizedWeights<Decoder, kAtoms, true>;
  if constexpr (Decoder::kScalesSums) {
    launch_with<kFamily, InOrder>(request);
  } else if constexpr (kFamily == GemmFamily::Wgmma) {
    constexpr int kDeep = GroupedGeometry::kDeepAtoms;
    if (request.plan.atoms == kDeep) {
      return launch_with<kFamily, QuantizedWeights<Decoder, kDeep, true>>(request);
    }
    if constexpr (Interleaved::kTakesQuantizedTokens) {
      if (request.problem.has_quantized_tokens()) return launch_with<kFamily, Interleaved>(request);
    }
    launch_with<kFamily, InOrder>(request);
  } else if constexpr (kFamily == GemmFamily::Mma || Interleaved::kTakesQuantizedTokens) {
    launch_with<kFamily, Interleaved>(request);
  } else {
    launch_with<kFamily, InOrder>(request);
  }
}

template <GemmFamily kFamily, QuantizedFormat kFormat>
void launch_quantized(const Launch& request) {
  if (request.problem.products[0].gemm.dtype == DType::Float16) {
    return launch_decoding<kFamily, DecoderOf<kFormat, Half>>(request);
  }
  if constexpr (kFamily == GemmFamily::Wgmma && kFormat == QuantizedFormat::Int4) {
    if (PlainInt4Decoder::reads(request.problem.products[0].b)) {
      return launch_plain_int4(request);
    }
  }
  launch_decoding<kFamily, DecoderOf<kFormat, BFloat16>>(request);
}

}  // namespace tilewright::gpu::grouped
