// An RMSNorm, a product and its epilogue in one kernel, for the few rows of a decoding step and
// weights too large to hold in registers. matvec_plan.hpp says how the work is shared out.
//
// Weights go from global memory straight to the tensor cores, through a ring of registers that each
// warp keeps full by itself, so the main loop has no barrier. The ring is first filled while the
// kernel ahead still runs (programmatic dependent launch). Each CTA normalises x for itself, and
// routes it, which is quicker than another kernel would be.
#include "decoder/cuda/kernels.hpp"
#include "decoder/cuda/matvec_chunks.cuh"
#include "decoder/cuda/route.cuh"
#include "device/launch.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/shared.cuh"
#include "grouped/gate.hpp"
#include "math/activation.hpp"

namespace tilewright::gpu::sm80 {
namespace {

constexpr int kTileRows = MatvecPlan::kTileRows;
constexpr int kMostRows = MatvecProblem::kMostRows;

// The row of weights whose results a thread finishes.
struct Row {
  int part = 0;
  int index = 0;  // in its matrix; past the end in a ragged tile
  int expert = 0;
  int col = 0;  // of the result
  float share = 1;
};

template <class Format, int kWarps, int kDepth>
class Cta {
  using T = typename Format::Element;
  using Step = Chunks<typename Format::Stored>;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kChunkVectors = Format::kValues / 8;  // of x
  static constexpr int kStepVectors = 4 * kChunkVectors;

 public:
  TW_DEVICE Cta(const MatvecProblem& problem, const MatvecPlan& plan)
      : problem_(problem), plan_(plan) {
    const int each = plan.groups / plan.ctas, extra = plan.groups % plan.ctas, cta = blockIdx.x;
    first_group_ = cta * each + min(cta, extra);
    tiles_ = (each + (cta < extra)) * plan.group_tiles;
  }

  TW_DEVICE void run() {
    // Which weights Expand reads depends on the kernel ahead of it.
    const bool waits_first = problem_.kind == MatvecKind::Expand;
    if (plan_.trigger == 0 && !waits_first) let_next_kernel_start();  // KNOB
    if (problem_.gamma != nullptr) fetch_row(problem_.gamma, shared<Pairs>(plan_.gamma));
    if (waits_first) wait_and_fetch_x();

    Row row;
    if (warp() * kWarpSize < tiles_ * kTileRows) row = find_row();
    if (has_row()) shared<RowSource>(plan_.sources)[threadIdx.x] = source_of(row);
    __syncthreads();
    Loader loader(*this);
    Step ring[kDepth];
#pragma unroll
    for (int slot = 0; slot < kDepth; ++slot) loader.load(ring[slot]);
    const Affine affine = has_row() ? affine_of(row) : Affine{};
    prefetch(0, plan_.ahead);

    if (!waits_first) wait_and_fetch_x();
    if (problem_.adds_to_out && stores(row)) fetch_residuals(row);
    prefetch(plan_.ahead, plan_.ahead_after);
    if (plan_.trigger <= 1) let_next_kernel_start();
    prepare_x();
    multiply(loader, ring);
    let_next_kernel_start();
    __syncthreads();
    finish(row, affine);
  }

 private:
  // What turns a row's sum into its result.
  struct Affine {
    float factor = 0;
    T bias{};
  };

  // A warp's place in its tiles' steps.
  struct Cursor {
    TW_DEVICE explicit Cursor(const MatvecPlan& plan)
        : tile(warp() >> plan.log_splits), step(first_step(plan)) {}

    static TW_DEVICE int first_step(const MatvecPlan& plan) {
      return warp() & ((1 << plan.log_splits) - 1);
    }

    // Whether that has ended the tile.
    TW_DEVICE bool advance(const MatvecPlan& plan) {
      step += 1 << plan.log_splits;
      return step >= plan.steps;
    }
    TW_DEVICE void next_tile(const MatvecPlan& plan) {
      tile += kWarps >> plan.log_splits;
      step = first_step(plan);
    }

    int tile;
    int step;
  };

  class Loader {
   public:
    TW_DEVICE explicit Loader(const Cta& cta) : cta_(cta), at_(cta.plan_) { open(); }

    TW_DEVICE void load(Step& step) {
      if (at_.tile >= cta_.tiles_) return;
      // A lane past the end reads the last chunk again, and x is 0 there.
      const unsigned chunk = min(at_.step * 4 + lane() % 4, cta_.problem_.k / Format::kValues - 1);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        step.codes[half] = load_once(rows_[half].codes + chunk * kVectorBytes);
        step.scales[half] = Format::load_scale(rows_[half], cta_.scheme(), chunk * Format::kValues);
      }
      if (!at_.advance(cta_.plan_)) return;
      at_.next_tile(cta_.plan_);
      open();
    }

   private:
    TW_DEVICE void open() {
      if (at_.tile >= cta_.tiles_) return;
      const RowSource* sources = shared<RowSource>(cta_.plan_.sources) + at_.tile * kTileRows;
      rows_[0] = sources[lane() / 4];
      rows_[1] = sources[lane() / 4 + 8];
    }

    const Cta& cta_;
    Cursor at_;
    RowSource rows_[2];
  };

  static TW_DEVICE int lane() { return threadIdx.x % kWarpSize; }
  static TW_DEVICE int warp() { return threadIdx.x / kWarpSize; }

  template <class Value>
  static TW_DEVICE Value* shared(int offset) {
    return reinterpret_cast<Value*>(ptx::dynamic_shared<std::byte, 16>() + offset);
  }

  TW_DEVICE const Scales& scheme() const { return problem_.weights[0].scales; }
  TW_DEVICE bool has_row() const { return threadIdx.x < tiles_ * kTileRows; }

  TW_DEVICE bool stores(const Row& row) const {
    return has_row() && row.index < problem_.weights[row.part].n &&
           threadIdx.x / kTileRows % plan_.group_tiles == 0 &&
           !(problem_.is_gated() && row.part == 1);
  }

  // A whole warp must call it.
  TW_DEVICE Row find_row() const {
    const int tile = threadIdx.x / kTileRows, within = threadIdx.x % kTileRows;
    int group = first_group_ + tile / plan_.group_tiles, rank = tile % plan_.group_tiles;
    Row row;
    if (problem_.is_gated()) {
      const int n = problem_.weights[0].n, groups = ceil_div(n, kTileRows / 2);
      rank = group / groups;
      row.part = within / 8;
      row.index = group % groups * 8 + within % 8;
      row.col = rank * n;
    } else {
      for (; row.part + 1 < problem_.parts; ++row.part) {
        const int n = problem_.weights[row.part].n;
        if (group * kTileRows < n) break;
        group -= ceil_div(n, kTileRows);
        row.col += n;
      }
      row.index = group * kTileRows + within;
    }
    row.col += row.index;
    if (problem_.is_routed()) {
      const RouteProblem& routing = problem_.route;
      const Route route = routing.experts <= 4 * kWarpSize
                              ? route_token<4>(routing, blockIdx.y, lane())
                              : route_token<8>(routing, blockIdx.y, lane());
      row.expert = __shfl_sync(~0U, route.expert, rank % kWarpSize);
      if (!problem_.is_gated()) row.share = __shfl_sync(~0U, route.share, rank);
    }
    return row;
  }

  TW_DEVICE RowSource source_of(const Row& row) const {
    const auto& [codes, scales, bias, n] = problem_.weights[row.part];
    const int index = min(row.index, n - 1);
    const auto start_in = [&](const Matrix& blocks, int bytes) {
      return static_cast<const std::uint8_t*>(blocks.data) +
             blocks.offset(row.expert, 0, index >> scales.log_rows, 0) * bytes;
    };
    return {codes + (std::int64_t{row.expert} * n + index) *
                        (problem_.k / Format::kValues * kVectorBytes),
            start_in(scales.blocks, Format::kScaleBytes), start_in(scales.zero_points, 1)};
  }

  TW_DEVICE Affine affine_of(const Row& row) const {
    const auto& [codes, scales, bias, n] = problem_.weights[row.part];
    const std::int64_t index = std::int64_t{row.expert} * n + min(row.index, n - 1);
    return {scales.global(row.expert), bias != nullptr ? static_cast<const T*>(bias)[index] : T{}};
  }

  // KNOB
  TW_DEVICE void prefetch(int first, int bytes) const {
    const int row_bytes = problem_.k / Format::kValues * kVectorBytes;
    const int rows = min(tiles_, kWarps >> plan_.log_splits) * kTileRows;
    if (bytes == 0) return;
    for (int line = first / 128 + threadIdx.x; line < (first + bytes) / 128; line += kThreads) {
      const int offset = (kDepth * 64 << plan_.log_splits) + line / rows * 128;
      const int pitch = round_up(row_bytes, 128), entry = offset / pitch * rows + line % rows;
      if (entry < tiles_ * kTileRows && offset % pitch < row_bytes)
        prefetch_address(shared<RowSource>(plan_.sources)[entry].codes + offset % pitch);
    }
  }

  // A thread has the same vectors of every row, here and in prepare_x. Within a step, the first
  // vectors of the four chunks come first, so that reading them meets no bank conflict.
  template <class Visit>
  TW_DEVICE void for_own_vectors(const Visit& visit) const {
    for (int place = threadIdx.x; place < plan_.steps * kStepVectors; place += kThreads)
      visit(place);
  }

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
    ptx::wait_for_prerequisites();
    const T* x = static_cast<const T*>(problem_.x) + blockIdx.y * plan_.x_rows * problem_.k;
#pragma unroll 1
    for (int row = 0; row < plan_.x_rows; ++row) {
      fetch_row(x + row * problem_.k, shared<Pairs>(0) + row * plan_.x_pitch);
    }
    ptx::commit_copies();
  }

  TW_DEVICE std::int64_t out_index(const Row& row, int token) const {
    return (blockIdx.y + token) * problem_.out_pitch + row.col;
  }

  TW_DEVICE void fetch_residuals(const Row& row) const {
    T residuals[kMostRows];
#pragma unroll
    for (int token = 0; token < kMostRows; ++token) {
      if (token < plan_.tokens)
        residuals[token] = static_cast<const T*>(problem_.out)[out_index(row, token)];
    }
#pragma unroll
    for (int token = 0; token < kMostRows; ++token) {
      if (token < plan_.tokens)
        shared<T>(plan_.residuals)[threadIdx.x * plan_.tokens + token] = residuals[token];
    }
  }

  // Normalises x, and puts it in the order of the weights.
  TW_DEVICE void prepare_x() const {
    __shared__ float squares[kMostRows][kWarps];
    const bool normalises = problem_.gamma != nullptr;
    ptx::wait_copies<0>(0);
    if (normalises) {
#pragma unroll 1
      for (int row = 0; row < plan_.x_rows; ++row) {
        float sum = 0;
        for_own_vectors([&](int place) {
          const auto values = widen<T>(shared<Pairs>(0)[row * plan_.x_pitch + place]);
#pragma unroll
          for (const float value : values.values) sum += value * value;
        });
        sum = warp_all_reduce(sum, kWarpSize, SumReducer<float>{});
        if (lane() == 0) squares[row][warp()] = sum;
      }
      __syncthreads();
    }
#pragma unroll 1
    for (int row = 0; row < plan_.x_rows && (normalises || Format::kValues == 32); ++row) {
      float sum = 0;
#pragma unroll
      for (int other = 0; other < kWarps; ++other) sum += normalises ? squares[row][other] : 0;
      const float factor = rsqrtf(__fdividef(sum, problem_.k) + problem_.eps);
      for_own_vectors([&](int place) {
        Pairs& vector = shared<Pairs>(0)[row * plan_.x_pitch + place];
        Pairs x = vector;
        if (normalises) {
          auto values = widen<T>(x);
          const auto gamma = widen<T>(shared<Pairs>(plan_.gamma)[place]);
#pragma unroll
          for (int i = 0; i < 8; ++i) values[i] *= factor * (gamma[i] + problem_.gamma_offset);
          x = reinterpret<Pairs>(narrow<T>(values));
        }
        vector = Format::in_order(x);
      });
    }
    __syncthreads();
  }

  // Partial sums are [tokens, splits, tiles, rows].
  TW_DEVICE float& partial(int token, int split, int row) const {
    return shared<float>(
        plan_.partials)[((token << plan_.log_splits) + split) * tiles_ * kTileRows + row];
  }

  // The columns of B past the last token repeat it.
  TW_DEVICE const Pairs* x_for(int tile) const {
    const int row =
        plan_.group_tiles > 1 ? tile % plan_.group_tiles : min(lane() / 4, plan_.tokens - 1);
    return shared<Pairs>(0) + row * plan_.x_pitch + lane() % 4;
  }

  TW_DEVICE void multiply(Loader& loader, Step (&ring)[kDepth]) const {
    Cursor at(plan_);
    const Pairs* x = x_for(at.tile);
    float sums[4] = {};
    while (at.tile < tiles_) {
#pragma unroll
      for (int slot = 0; slot < kDepth; ++slot) {
        if (at.tile >= tiles_) continue;
        Step& step = ring[slot];
        Format::accumulate(sums, step, x + at.step * kStepVectors, scheme());
        loader.load(step);
        if (!at.advance(plan_)) continue;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int token = lane() % 4 * 2 + i % 2,
                    row = at.tile * kTileRows + i / 2 * 8 + lane() / 4;
          if (token < plan_.tokens) partial(token, Cursor::first_step(plan_), row) = sums[i];
          sums[i] = 0;
        }
        at.next_tile(plan_);
        x = x_for(at.tile);
      }
    }
  }

  TW_DEVICE float activated(float value) const {
    with_activation(problem_.activation,
                    [&](auto kind) { value = activate<decltype(kind)::value>(value); });
    return value;
  }

  TW_DEVICE float gated(float gate, float up) const {
    ExpertGate{.limit = problem_.swiglu_limit}.clamp(gate, up);
    return activated(gate) * up;
  }

  TW_DEVICE void finish(const Row& row, const Affine& affine) const {
    const bool mixes = plan_.group_tiles > 1;
    if (!mixes && warp() * kWarpSize >= tiles_ * kTileRows) return;
#pragma unroll 1
    for (int token = 0; token < plan_.tokens; ++token) {
      float value = 0;
#pragma unroll
      for (int split = 0; split < kWarps; ++split) {
        if (has_row() && split < 1 << plan_.log_splits) value += partial(token, split, threadIdx.x);
      }
      value = (value * Format::kDeferredScale * affine.factor + static_cast<float>(affine.bias)) *
              row.share;
      value = problem_.is_gated() ? gated(value, __shfl_xor_sync(~0U, value, 8)) : activated(value);
      if (mixes) {  // there is one token
        if (has_row()) partial(0, 0, threadIdx.x) = value;
        __syncthreads();
        for (int rank = 1; rank < plan_.group_tiles && stores(row); ++rank) {
          value += partial(0, 0, threadIdx.x + rank * kTileRows);
        }
      }
      if (!stores(row)) continue;
      if (problem_.adds_to_out)
        value += static_cast<float>(shared<T>(plan_.residuals)[threadIdx.x * plan_.tokens + token]);
      if (problem_.wide_out) {
        static_cast<float*>(problem_.out)[out_index(row, token)] = value;
      } else {
        static_cast<T*>(problem_.out)[out_index(row, token)] = value;
      }
    }
  }

  const MatvecProblem& problem_;
  const MatvecPlan& plan_;
  int first_group_;
  int tiles_;
};

template <class Format, int kWarps, int kDepth>
__global__ void __launch_bounds__(kWarps* kWarpSize, 2)
    matvec_kernel(const __grid_constant__ MatvecProblem problem,
                  const __grid_constant__ MatvecPlan plan) {
  Cta<Format, kWarps, kDepth>(problem, plan).run();
}

template <class Format>
void launch_for(const MatvecProblem& problem, const MatvecPlan& plan, void* stream) {
  const LaunchShape shape{.grid = dim3(plan.ctas, problem.is_routed() ? problem.m : 1),
                          .block = dim3(plan.warps * kWarpSize),
                          .shared_bytes = static_cast<std::size_t>(plan.shared_bytes),
                          .overlaps_previous = problem.prefetches};
  constexpr bool kDense = Format::kValues == 8;
  if constexpr (std::is_same_v<Format, DenseChunks<BFloat16>> ||
                std::is_same_v<Format, NibbleChunks<Nvfp4Decoder<BFloat16>>>) {  // KNOB
    if (plan.variant == 1)
      return launch<matvec_kernel<Format, 16, kDense ? 2 : 1>>(shape, stream, problem, plan);
    if (plan.variant == 3)
      return launch<matvec_kernel<Format, 8, kDense ? 8 : 6>>(shape, stream, problem, plan);
  }
  if constexpr (std::is_same_v<typename Format::Element, BFloat16>) {  // KNOB
    if (plan.variant == 2) return launch<matvec_kernel<Format, 8, 4>>(shape, stream, problem, plan);
  }
  launch<matvec_kernel<Format, 16, kDense ? 3 : 2>>(shape, stream, problem, plan);
}

template <class T>
void launch_in(const MatvecProblem& problem, const MatvecPlan& plan, void* stream) {
  const Scales& scheme = problem.weights[0].scales;
  if (!scheme.quantized()) return launch_for<DenseChunks<T>>(problem, plan, stream);
  switch (scheme.format) {
    case QuantizedFormat::Nvfp4:
      return launch_for<NibbleChunks<Nvfp4Decoder<T>>>(problem, plan, stream);
    case QuantizedFormat::Mxfp4:
      return launch_for<NibbleChunks<Mxfp4Decoder<BFloat16>>>(problem, plan, stream);
    case QuantizedFormat::Fp8:
      return launch_for<Fp8Chunks<T>>(problem, plan, stream);
    case QuantizedFormat::Int4:
      return launch_for<NibbleChunks<Int4Decoder<T>>>(problem, plan, stream);
  }
}

}  // namespace

void run(const MatvecProblem& problem, const MatvecPlan& plan, void* stream) {
  problem.dtype == DType::Float16 ? launch_in<Half>(problem, plan, stream)
                                  : launch_in<BFloat16>(problem, plan, stream);
}

}  // namespace tilewright::gpu::sm80
