// An RMSNorm, a product and its epilogue in one kernel, for the few rows of a decoding step and
// weights too large to hold in registers. matvec_plan.hpp says how the work is shared out.
//
// Each warp streams its weights through a ring of its own, which it first fills while the kernel
// ahead still runs (programmatic dependent launch). Each CTA normalises x for itself, and routes
// it, which is quicker than another kernel would be. Whatever follows the wait is on the model's
// critical path, so all that can be done before it is.
#include "decoder/cuda/kernels.hpp"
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
  int col = 0;    // of the result
  bool stores = false;
  int expert = 0;
  float share = 1;
};

template <class Format>
class Cta {
  using T = typename Format::Element;
  static constexpr int kChunkVectors = Format::kValues / 8;  // of x
  static constexpr int kStepVectors = 4 * kChunkVectors;

  // The norm's factor waits for the epilogue, which saves a barrier, if x times gamma fits in T.
  static constexpr bool kDefersNorm = std::is_same_v<T, BFloat16>;

 public:
  TW_DEVICE Cta(const MatvecProblem& problem, const MatvecPlan& plan)
      : problem_(problem),
        plan_(plan),
        tiles_((plan.groups_each + (blockIdx.x < plan.groups_left)) * plan.group_tiles) {}

  TW_DEVICE void run() const {
    // Which weights Expand reads depends on the kernel ahead of it.
    const bool waits_first = problem_.kind == MatvecKind::Expand;
    if (problem_.gamma != nullptr) fetch_row(problem_.gamma, shared<Pairs>(plan_.gamma));
    Row row = warp_has_rows() ? find_row() : Row{};
    if (waits_first) wait_and_fetch_x();
    if (problem_.is_routed() && warp_has_rows()) route(row);
    if (has_row()) shared<RowSource>(plan_.sources)[threadIdx.x] = source_of(row);
    __syncthreads();

    WeightRing<Format> ring(problem_, plan_, tiles_);
    const Terms terms = has_row() ? terms_of(row) : Terms{};
    if (!waits_first) wait_and_fetch_x();
    const T residual = residual_of(row, terms, 0);
    waits_first ? ptx::wait_copies<kStages>(kStages) : ptx::wait_copies<0>(0);
    prepare_x();
    multiply(ring);
    __syncthreads();
    finish(row, terms, residual);
  }

 private:
  // What turns a row's sum into its result, and where the first token's goes.
  struct Terms {
    float factor = 0;
    T bias{};
    std::int64_t out = 0;
  };

  TW_DEVICE bool has_row() const { return threadIdx.x < tiles_ * kTileRows; }
  TW_DEVICE bool warp_has_rows() const { return warp() * kWarpSize < tiles_ * kTileRows; }

  TW_DEVICE Row find_row() const {
    const unsigned tile = threadIdx.x / kTileRows, within = threadIdx.x % kTileRows;
    unsigned group = blockIdx.x * plan_.groups_each + min(blockIdx.x, unsigned(plan_.groups_left)) +
                     tile / plan_.group_tiles;
    Row row;
    if (problem_.is_gated()) {
      const int n = problem_.weights[0].n, groups = ceil_div(n, kTileRows / 2);
      row.part = within / 8;
      row.index = group % groups * 8 + within % 8;
      row.rank = group / groups % kWarpSize;
      row.col = row.rank * n;
      row.stores = row.part == 0;
    } else {
      for (; row.part + 1 < problem_.parts; ++row.part) {
        const int n = problem_.weights[row.part].n;
        if (group * kTileRows < n) break;
        group -= ceil_div(n, kTileRows);
        row.col += n;
      }
      row.index = group * kTileRows + within;
      row.rank = tile % plan_.group_tiles;
      row.stores = row.rank == 0;
    }
    const int n = problem_.weights[row.part].n;
    row.stores &= has_row() && row.index < n;
    row.index = min(row.index, n - 1);
    row.col += row.index;
    return row;
  }

  // A whole warp must call it.
  TW_DEVICE void route(Row& row) const {
    const RouteProblem& routing = problem_.route;
    const Route route = routing.experts <= 4 * kWarpSize
                            ? route_token<4>(routing, blockIdx.y, lane())
                            : route_token<8>(routing, blockIdx.y, lane());
    row.expert = __shfl_sync(~0U, route.expert, row.rank);
    if (!problem_.is_gated())
      row.share = __shfl_sync(~0U, share_of(route, routing, blockIdx.y, lane()), row.rank);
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
            Format::kIsInt4 ? start_in(scales.zero_points, 1) : nullptr};
  }

  TW_DEVICE Terms terms_of(const Row& row) const {
    const auto& [codes, scales, bias, n] = problem_.weights[row.part];
    const T* biases = static_cast<const T*>(bias);
    return {scales.global(row.expert),
            biases ? biases[std::int64_t{row.expert} * n + row.index] : T{},
            blockIdx.y * problem_.out_pitch + row.col};
  }

  TW_DEVICE T residual_of(const Row& row, const Terms& terms, int token) const {
    if (!problem_.adds_to_out || !row.stores || token >= plan_.tokens) return {};
    return static_cast<const T*>(problem_.out)[terms.out + token * problem_.out_pitch];
  }

  // A thread has the same vectors of every row, as it fetches them and as it prepares them.
  template <class Visit>
  TW_DEVICE void for_own_vectors(const Visit& visit) const {
#pragma unroll 1
    for (unsigned place = threadIdx.x; place < plan_.steps * kStepVectors;
         place += kWarps * kWarpSize)
      visit(place);
  }

  // Within a step, the four chunks' first vectors come first, so that their banks differ.
  TW_DEVICE void fetch_row(const void* source, Pairs* row) const {
    for_own_vectors([&](unsigned place) {
      const unsigned within = place % kStepVectors;
      const unsigned vector = place - within + within % 4 * kChunkVectors + within / 4;
      const bool exists = vector * 8 < problem_.k;
      ptx::copy_whole_async<kVectorBytes>(ptx::shared_address(row + place),
                                          static_cast<const Pairs*>(source) + (exists ? vector : 0),
                                          exists);
    });
  }

  TW_DEVICE void wait_and_fetch_x() const {
    const T* x = static_cast<const T*>(problem_.x) + blockIdx.y * plan_.x_rows * problem_.k;
    ptx::wait_for_prerequisites();
#pragma unroll 1
    for (int row = 0; row < plan_.x_rows; ++row) {
      fetch_row(x + row * problem_.k, shared<Pairs>(0) + row * plan_.x_pitch);
    }
    ptx::commit_copies();
    let_next_kernel_start();  // not sooner: Contract counts on Expand having waited
  }

  // Each warp's sum of the squares of each token.
  static TW_DEVICE Packed<float, kWarps>& squares(int token) {
    __shared__ Packed<float, kWarps> sums[MatvecProblem::kMostRows];
    return sums[token];
  }

  TW_DEVICE float norm_factor(int token) const {
    const Packed<float, kWarps> sums = squares(token);
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kWarps; ++i) sum += sums[i];
    return rsqrtf(__fdividef(sum, problem_.k) + problem_.eps);
  }

  // x becomes x * gamma * factor if `changes`. Either way, it notes the squares.
  template <bool kChanges>
  TW_DEVICE void normalise(int token, float factor) const {
    float sum = 0;
    for_own_vectors([&](unsigned place) {
      Pairs& x = shared<Pairs>(0)[token * plan_.x_pitch + place];
      auto values = widen<T>(x);
      const auto gamma = widen<T>(shared<Pairs>(plan_.gamma)[place]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        sum += values[i] * values[i];
        values[i] *= factor * (gamma[i] + problem_.gamma_offset);
      }
      if (kChanges) x = Format::in_order(reinterpret<Pairs>(narrow<T>(values)));
    });
    if (kChanges && !kDefersNorm) return;
    sum = warp_all_reduce(sum, kWarpSize, SumReducer<float>{});
    if (lane() == 0) squares(token)[warp()] = sum;
  }

  // Normalises x, and puts it in the order of the weights.
  TW_DEVICE void prepare_x() const {
    if (problem_.gamma != nullptr) {
#pragma unroll 1
      for (int token = 0; token < plan_.tokens; ++token) normalise<kDefersNorm>(token, 1);
      if constexpr (!kDefersNorm) {
        __syncthreads();
#pragma unroll 1
        for (int token = 0; token < plan_.tokens; ++token)
          normalise<true>(token, norm_factor(token));
      }
    } else if constexpr (Format::kValues == 32) {
#pragma unroll 1
      for (int row = 0; row < plan_.x_rows; ++row) {
        Pairs* x = shared<Pairs>(0) + row * plan_.x_pitch;
        for_own_vectors([&](unsigned place) { x[place] = Format::in_order(x[place]); });
      }
    }
    __syncthreads();
  }

  // They are [splits, tokens, rows].
  TW_DEVICE float* partials(int split, int token) const {
    return shared<float>(plan_.partials) + (split * plan_.tokens + token) * tiles_ * kTileRows;
  }

  TW_DEVICE void multiply(WeightRing<Format>& ring) const {
    const Share share(plan_);
    const int token = lane() % 4 * 2;
    float* const even = partials(share.split, token) + lane() / 4;
    float* const odd = partials(share.split, token + 1) + lane() / 4;
    int route = share.tile % plan_.group_tiles;
    const int routes_on = share.tile_stride % plan_.group_tiles;
#pragma unroll 1
    for (int tile = share.tile; tile < tiles_; tile += share.tile_stride) {
      // The columns of B past the last token repeat it.
      const Pairs* x = shared<Pairs>(0) +
                       (route + min(lane() / 4, plan_.tokens - 1)) * plan_.x_pitch + lane() % 4;
      const auto alignments = ring.alignments_of(tile);
      float sums[4] = {};
#pragma unroll 1
      for (int step = share.split; step < plan_.steps; step += share.step_stride) {
        const auto chunks = ring.read(alignments, step);
        ring.refill();
        Format::accumulate(sums, chunks, x + step * kStepVectors, problem_.weights[0].scales);
      }
      const int row = tile * kTileRows;
      if (token < plan_.tokens) even[row] = sums[0], even[row + 8] = sums[2];
      if (token + 1 < plan_.tokens) odd[row] = sums[1], odd[row + 8] = sums[3];
      route += routes_on;
      if (route >= plan_.group_tiles) route -= plan_.group_tiles;
    }
  }

  TW_DEVICE float sum_of(const float* first, int count, int stride) const {
    float sum = 0;
#pragma unroll 4
    for (int i = 0; i < count; ++i) sum += first[i * stride];
    return sum;
  }

  TW_DEVICE void finish(const Row& row, const Terms& terms, T residual) const {
    const bool mixes = plan_.group_tiles > 1;
    if (!mixes && !warp_has_rows()) return;
#pragma unroll 1
    for (int token = 0; token < plan_.tokens; ++token) {
      const T next_residual = residual_of(row, terms, token + 1);
      float* const own = partials(0, token) + threadIdx.x;
      float value = sum_of(own, has_row() << plan_.log_splits, plan_.tokens * tiles_ * kTileRows);
      if (kDefersNorm && problem_.gamma != nullptr) value *= norm_factor(token);
      value = value * Format::kDeferredScale * terms.factor + static_cast<float>(terms.bias);

      float up = 1;
      if (problem_.is_gated()) {
        up = __shfl_xor_sync(~0U, value, 8);
        ExpertGate{.limit = problem_.swiglu_limit}.clamp(value, up);
      }
      with_activation(problem_.activation,
                      [&](auto kind) { value = activate<decltype(kind)::value>(value); });
      value *= up * row.share;
      if (mixes) {  // there is one token
        if (has_row()) *own = value;
        __syncthreads();
        value = sum_of(own, row.stores ? plan_.group_tiles : 0, kTileRows);
      }

      value += static_cast<float>(residual);
      const std::int64_t out = terms.out + token * problem_.out_pitch;
      if (row.stores && problem_.wide_out) static_cast<float*>(problem_.out)[out] = value;
      if (row.stores && !problem_.wide_out) static_cast<T*>(problem_.out)[out] = value;
      residual = next_residual;
    }
  }

  const MatvecProblem& problem_;
  const MatvecPlan& plan_;
  int tiles_;
};

template <class Format>
__global__ void __launch_bounds__(kWarps* kWarpSize, 1)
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
