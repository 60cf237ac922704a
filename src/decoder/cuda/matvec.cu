// An RMSNorm, a product and its epilogue in one kernel, for the few rows of a decoding step and
// weights too large to hold in registers. matvec_plan.hpp says how the work is shared out.
//
// Each warp streams its weights through a ring of its own, which it starts to fill while the kernel
// ahead still runs (programmatic dependent launch). Each CTA normalises x for itself, and routes
// it, which is quicker than another kernel would be. Whatever follows the wait is on the model's
// critical path, so all that can be done before it is.
#include "decoder/cuda/kernels.hpp"
#include "decoder/cuda/matvec_input.cuh"
#include "decoder/cuda/matvec_ring.cuh"
#include "decoder/cuda/route.cuh"
#include "device/launch.cuh"
#include "device/prefetch.cuh"
#include "grouped/gate.hpp"
#include "math/activation.hpp"

namespace tilewright::gpu::sm80 {
namespace {

// The row of weights whose results a thread finishes.
struct Row {
  int part = 0;
  int index = 0;  // in its matrix; the last one, past the end of a ragged tile
  int rank = 0;   // of its route
  int col = -1;   // of the result; negative if another thread stores it, or none
  int expert = 0;
  float share = 1;
};

template <class Format>
class Cta {
  using T = typename Format::Element;
  using Input = MatvecInput<Format>;

 public:
  TW_DEVICE Cta(const MatvecProblem& problem, const MatvecPlan& plan)
      : problem_(problem),
        plan_(plan),
        share_(plan),
        tiles_((plan.groups_each + (blockIdx.x < plan.groups_left)) * plan.group_tiles) {}

  TW_DEVICE void run() const {
    // Which weights Expand reads depends on the kernel ahead of it.
    const bool waits_first = problem_.kind == MatvecKind::Expand;
    const Input x(problem_, plan_);
    Row row = warp_has_rows() ? find_row() : Row{};
    if (waits_first) ptx::wait_for_prerequisites();
    const bool routes = problem_.is_routed() && warp_has_rows();
    const Route route = routes ? find_routes() : Route{};
    if (routes) row.expert = __shfl_sync(~0U, route.expert, row.rank);
    if (has_row()) shared<RowSource>(plan_.sources)[threadIdx.x] = source_of(row);
    const Loaded loaded = has_row() ? constants_of(row) : Loaded{};
    __syncthreads();

    WeightRing<Format> ring(problem_, plan_, share_, tiles_);
    fill(ring, plan_.early_stages);
    ptx::wait_for_prerequisites();
    x.fetch();
    let_next_kernel_start();  // not sooner: Contract counts on Expand having waited
    const T residual = residual_of(row.col, 0);
    fill(ring, kStages - plan_.early_stages);
    if (routes && !problem_.is_gated()) {
      row.share = __shfl_sync(~0U, share_of(route, problem_.route, blockIdx.y, lane()), row.rank);
    }
    ptx::wait_copies<kStages>(kStages - plan_.early_stages);
    if (has_row()) {
      shared<Terms>(plan_.terms)[threadIdx.x] = {loaded.factor * loaded.expert_factor, row.share,
                                                 row.col, loaded.bias, residual};
    }
    x.prepare();
    multiply(ring);
    __syncthreads();
    finish(x);
  }

 private:
  // A row's constants, as they were loaded: arithmetic on them would wait for memory.
  struct Loaded {
    float factor = 0;
    float expert_factor = 0;
    T bias{};
  };

  // What turns a row's sum into its result. It waits in shared memory, as registers are scarce.
  struct alignas(MatvecPlan::kTermsBytes) Terms {
    float factor = 0;
    float share = 0;
    int col = -1;
    T bias{};
    T residual{};  // of the first token
  };

  TW_DEVICE void fill(WeightRing<Format>& ring, int stages) const {
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) {
#if __CUDA_ARCH__ >= 900
      if (plan_.pause > 0) __nanosleep(plan_.pause);
#endif
      ring.refill();
    }
  }

  TW_DEVICE bool has_row() const { return threadIdx.x < tiles_ * kTileRows; }
  TW_DEVICE bool warp_has_rows() const { return warp() * kWarpSize < tiles_ * kTileRows; }

  TW_DEVICE Row find_row() const {
    const unsigned tile = threadIdx.x / kTileRows, within = threadIdx.x % kTileRows;
    unsigned group = blockIdx.x * plan_.groups_each + min(blockIdx.x, unsigned(plan_.groups_left));
    Row row{.col = 0};
    // Divisions take long enough to matter, and only experts need them.
    if (problem_.kind == MatvecKind::Contract) {
      group += tile / plan_.group_tiles, row.rank = tile % plan_.group_tiles;
    } else {
      group += tile;
    }
    if (problem_.is_gated()) {
      const int n = problem_.weights[0].n, groups = ceil_div(n, kTileRows / 2);
      if (problem_.is_routed()) row.rank = group / groups % kWarpSize, group %= groups;
      row.part = within / 8;
      row.index = group * 8 + within % 8;
      row.col = row.rank * n;
    } else {
      for (; row.part + 1 < problem_.parts; ++row.part) {
        const int n = problem_.weights[row.part].n;
        if (group * kTileRows < n) break;
        group -= ceil_div(n, kTileRows);
        row.col += n;
      }
      row.index = group * kTileRows + within;
    }
    const int n = problem_.weights[row.part].n;
    const bool is_first = (problem_.is_gated() ? row.part : row.rank) == 0;
    row.col = is_first && has_row() && row.index < n ? row.col + row.index : -1;
    row.index = min(row.index, n - 1);
    return row;
  }

  // A whole warp must call it.
  TW_DEVICE Route find_routes() const {
    const RouteProblem& routing = problem_.route;
    return routing.experts <= 4 * kWarpSize ? route_token<4>(routing, blockIdx.y, lane())
                                            : route_token<8>(routing, blockIdx.y, lane());
  }

  TW_DEVICE RowSource source_of(const Row& row) const {
    const auto& [codes, scales, bias, n] = problem_.weights[row.part];
    const auto start_in = [&](const Matrix& blocks, int bytes) {
      return static_cast<const std::uint8_t*>(blocks.data) +
             blocks.offset(row.expert, 0, row.index >> scales.log_rows, 0) * bytes;
    };
    const int row_bytes = problem_.k / Format::kValues * kVectorBytes;
    return {codes + (std::int64_t{row.expert} * n + row.index) * row_bytes,
            Format::kScaleBytes > 0 ? start_in(scales.blocks, Format::kScaleBytes) : nullptr,
            Format::kIsInt4 ? start_in(scales.zero_points, 1) : nullptr,
            problem_.kind == MatvecKind::Contract ? row.rank : 0};
  }

  TW_DEVICE Loaded constants_of(const Row& row) const {
    const auto& [codes, scales, bias, n] = problem_.weights[row.part];
    const T* biases = static_cast<const T*>(bias);
    return {scales.factor, scales.factors ? scales.factors[row.expert * scales.factor_stride] : 1,
            biases ? biases[std::int64_t{row.expert} * n + row.index] : T{}};
  }

  TW_DEVICE std::int64_t out_at(int col, int token) const {
    return (blockIdx.y + token) * problem_.out_pitch + col;
  }

  TW_DEVICE T residual_of(int col, int token) const {
    if (!problem_.adds_to_out || col < 0 || token >= plan_.tokens) return {};
    return static_cast<const T*>(problem_.out)[out_at(col, token)];
  }

  // The partial sums are [splits, tokens, rows].
  TW_DEVICE int partial_at(int split, int token, int row) const {
    return plan_.partials +
           ((split * plan_.tokens + token) * tiles_ * kTileRows + row) * sizeof(float);
  }

  // Of this lane's first chunk.
  TW_DEVICE std::uint32_t address_of_x(int tile) const {
    const unsigned own = ptx::fresh_lane();
    const int row = shared<RowSource>(plan_.sources)[tile * kTileRows].x_row + own / 4;
    return pinned_address((row * plan_.x_pitch + own % 4 * Input::kChunkVectors) * kVectorBytes);
  }

  TW_DEVICE void multiply(WeightRing<Format>& ring) const {
    LaneX x{lane() / 4 < plan_.tokens};
#pragma unroll 1
    for (int tile = share_.tile; tile < tiles_; tile += share_.tile_stride) {
      const std::uint32_t first_x = address_of_x(tile);
      const auto alignments = ring.alignments_of(tile);
      float sums[4] = {};
      int step = share_.split;
#pragma unroll 1
      do {
        Chunks<typename Format::Stored> halves[2];
        ring.read(halves, alignments, step);
        ring.refill();
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          x.chunk = first_x + (2 * step + half) * (Input::kStepVectors / 2 * kVectorBytes);
          Format::accumulate(sums, halves[half], x, problem_.weights[0].scales);
        }
      } while ((step += share_.step_stride) < plan_.steps);
      const int own = ptx::fresh_lane(), token = own % 4 * 2, row = tile * kTileRows + own / 4;
#pragma unroll
      for (int i = 0; i < 2 && token + i < plan_.tokens; ++i) {
        float* const sum = shared<float>(partial_at(share_.split, token + i, row));
        sum[0] = sums[i], sum[8] = sums[i + 2];
      }
    }
  }

  TW_DEVICE float sum_of(const float* first, int count, int stride) const {
    float sum = 0;
#pragma unroll 4
    for (int i = 0; i < count; ++i) sum += first[i * stride];
    return sum;
  }

  TW_DEVICE void finish(const Input& x) const {
    const bool mixes = plan_.group_tiles > 1;
    if (!mixes && !warp_has_rows()) return;
    const Terms terms = has_row() ? shared<Terms>(plan_.terms)[threadIdx.x] : Terms{};
    const bool stores = terms.col >= 0;
    T residual = terms.residual;
#pragma unroll 1
    for (int token = 0; token < plan_.tokens; ++token) {
      const T next_residual = residual_of(terms.col, token + 1);
      float* const own = shared<float>(partial_at(0, token, threadIdx.x));
      float value = sum_of(own, has_row() << plan_.log_splits, plan_.tokens * tiles_ * kTileRows);
      value = x.normalised(value, token) * Format::kDeferredScale * terms.factor +
              static_cast<float>(terms.bias);

      float up = 1;
      if (problem_.is_gated()) {
        up = __shfl_xor_sync(~0U, value, 8);
        ExpertGate{.limit = problem_.swiglu_limit}.clamp(value, up);
      }
      with_activation(problem_.activation,
                      [&](auto kind) { value = activate<decltype(kind)::value>(value); });
      value *= up * terms.share;
      if (mixes) {  // there is one token
        if (has_row()) *own = value;
        __syncthreads();
        value = sum_of(own, stores ? plan_.group_tiles : 0, kTileRows);
      }

      value += static_cast<float>(residual);
      const std::int64_t out = out_at(terms.col, token);
      if (stores && problem_.wide_out) static_cast<float*>(problem_.out)[out] = value;
      if (stores && !problem_.wide_out) static_cast<T*>(problem_.out)[out] = value;
      residual = next_residual;
    }
  }

  const MatvecProblem& problem_;
  const MatvecPlan& plan_;
  Share share_;
  int tiles_;
};

// Half of an SM's registers are left to attention, which then starts early too.
template <class Format>
__global__ void __launch_bounds__(kWarps* kWarpSize, 2)
    matvec_kernel(const __grid_constant__ MatvecProblem problem,
                  const __grid_constant__ MatvecPlan plan) {
  Cta<Format>(problem, plan).run();
}

template <class Format>
void launch_matvec_of(const MatvecProblem& problem, const MatvecPlan& plan, void* stream) {
  const LaunchShape shape{.grid = dim3(plan.ctas, problem.is_routed() ? problem.m : 1),
                          .block = dim3(kWarps * kWarpSize),
                          .shared_bytes = static_cast<std::size_t>(plan.shared_bytes),
                          .overlaps_previous = problem.prefetches};
  ensure_loaded<matvec_kernel<Format>>(stream);
  // Or an SM would have no more shared memory than this kernel needs, and none for attention.
  runtime::check(
      cudaFuncSetAttribute(matvec_kernel<Format>, cudaFuncAttributePreferredSharedMemoryCarveout,
                           cudaSharedmemCarveoutMaxShared),
      "loading a kernel");
  launch<matvec_kernel<Format>>(shape, stream, problem, plan);
}

template <class T>
void launch_in(const MatvecProblem& problem, const MatvecPlan& plan, void* stream) {
  const Scales& scheme = problem.weights[0].scales;
  if (!scheme.quantized()) return launch_matvec_of<DenseChunks<T>>(problem, plan, stream);
  switch (scheme.format) {
    case QuantizedFormat::Nvfp4:
      return launch_matvec_of<NibbleChunks<Nvfp4Decoder<T>>>(problem, plan, stream);
    case QuantizedFormat::Mxfp4:
      return launch_matvec_of<NibbleChunks<Mxfp4Decoder<BFloat16>>>(problem, plan, stream);
    case QuantizedFormat::Fp8:
      return launch_matvec_of<Fp8Chunks<T>>(problem, plan, stream);
    case QuantizedFormat::Int4:
      return launch_matvec_of<NibbleChunks<Int4Decoder<T>>>(problem, plan, stream);
  }
}

}  // namespace

void run(const MatvecProblem& problem, const MatvecPlan& plan, void* stream) {
  problem.dtype == DType::Float16 ? launch_in<Half>(problem, plan, stream)
                                  : launch_in<BFloat16>(problem, plan, stream);
}

}  // namespace tilewright::gpu::sm80
