#include "gemm/product.hpp"

#include <array>

#include "core/choices.hpp"
#include "core/environment.hpp"
#include "core/text.hpp"
#include "gemm/cpu/gemm.hpp"
#include "gemm/cuda/gemm.hpp"
#include "gemm/plan/planner.hpp"
#include "op/batch_walk.hpp"
#include "op/checks.hpp"
#include "op/staging.hpp"

namespace tilewright::ops {
namespace {

struct Choice {
  GemmShape shape;
  Target target;
  std::size_t rank = 0;
  GemmPlan plan;
  KernelInfo kernel;
};

// Ranking takes longer than a small product does, and programs repeat a few shapes.
const Choice& choose(const GemmShape& shape, const Target& target) {
  constexpr std::size_t kRemembered = 64;
  thread_local std::vector<Choice> choices;
  thread_local std::size_t next = 0;
  const std::size_t rank = requested_plan_rank();
  for (const Choice& known : choices) {
    if (known.shape == shape && known.target == target && known.rank == rank) return known;
  }
  const GemmPlan plan = plan_gemm(shape, target, rank);
  if (choices.size() < kRemembered) choices.emplace_back();
  return choices[next++ % kRemembered] = {shape, target, rank, plan, describe(plan, shape)};
}

void run_problem(const Call& call, GemmProblem problem) {
  // Kernels store best along rows.
  if (!problem.gated && !runs_along_rows(problem.out, problem.m, problem.n)) {
    problem = problem.swapped();
  }
  const Choice& choice = choose(GemmShape::of(problem), call.target());
  call.record(choice.kernel);
  const GemmPlan plan = choice.plan;  // an allocator can run any code, a product of its own too
  call.dispatch([&] { cpu::gemm(problem); },
                [&] {
                  const Buffer scratch = call.scratch(plan.scratch_bytes());
                  gpu::gemm(problem, plan, call.target(), scratch.data(), call.stream().handle);
                });
}

// The places of the weights among the views of a product's BatchWalk.
constexpr int kB = 2, kUp = 3;

// Any loop along which the weights repeat can be the rows, which folds a batch over one weight into
// M. The innermost is closest in memory, but if it is too short to fill a tile, a longer one saves
// reading the weights again and again.
BatchWalk::Loop take_rows(BatchWalk& walk) {
  constexpr std::int64_t kEnoughRows = 128;
  const BatchWalk::Nest& loops = walk.loops();
  int rows = -1;
  for (int level = 0; level < loops.depth(); ++level) {
    if (loops[level].strides[kB] != 0 || loops[level].strides[kUp] != 0) continue;
    if (rows < 0 || loops[rows].size < std::min(loops[level].size, kEnoughRows)) rows = level;
  }
  return rows < 0 ? BatchWalk::Loop{} : walk.take(rows);
}

// Kernels take the rows and the two longest batch axes. Any others are walked here.
void run_batches(const Call& call, const Product& product, const TensorView& out,
                 Precision precision) {
  auto epilogue = product.epilogue;
  if (epilogue.beta == 0) epilogue.c = nullptr;
  const auto operands = epilogue.operands();
  std::array<const TensorView*, kUp + 1 + std::tuple_size_v<decltype(operands)>> views{
      &out, &product.a, &product.b, product.up};
  std::ranges::copy(operands, views.begin() + kUp + 1);

  const auto is_weight = [](int view) { return view == kB || view == kUp; };
  BatchWalk::Loop own_rows{out.shape[-2]};
  for (int view = 0; view < std::ssize(views); ++view) {
    if (views[view] != nullptr && !is_weight(view))
      own_rows.strides[view] = views[view]->strides[-2];
  }
  BatchWalk walk(views, out.rank() - 2, own_rows);
  const BatchWalk::Loop rows = take_rows(walk);
  const BatchWalk::Loop inner = walk.take_longest();
  const BatchWalk::Loop outer = walk.take_longest();

  const auto matrix = [&](const TensorView* operand) {
    if (operand == nullptr) return Matrix{};
    const auto view = static_cast<int>(std::ranges::find(views, operand) - views.begin());
    const Dims& strides = operand->strides;
    return Matrix{walk.data(view), is_weight(view) ? strides[-2] : rows.strides[view], strides[-1],
                  outer.strides[view], inner.strides[view]};
  };
  do {
    run_problem(call, {.m = rows.size,
                       .n = out.shape[-1],
                       .k = epilogue.alpha == 0 ? 0 : product.a.shape[-1],
                       .outer_batch = outer.size,
                       .inner_batch = inner.size,
                       .a = matrix(&product.a),
                       .b = matrix(&product.b),
                       .up = matrix(product.up),
                       .out = matrix(&out),
                       .epilogue = epilogue.map(matrix),
                       .dtype = product.a.dtype,
                       .out_dtype = out.dtype,
                       .precision = precision,

                       .gated = product.up != nullptr});
  } while (walk.advance());
}

// Kernels write float64 if and only if they read it.
DType written_dtype(const Product& product) {
  const bool has_float64 = product.a.dtype == DType::Float64 || product.out.dtype == DType::Float64;
  return has_float64 ? compute_dtype(product.a.dtype) : product.out.dtype;
}

bool can_write_in_place(const Product& product) {
  const TensorView& out = product.out;
  const auto overlaps = [&](const TensorView* input) {
    return input != nullptr && may_overlap(*input, out);
  };
  const auto is_in_the_way = [&](const TensorView* operand) {
    return overlaps(operand) && (operand != product.epilogue.c || !same_elements(*operand, out));
  };
  return written_dtype(product) == out.dtype &&
         (product.out_is_apart || (!overlaps(&product.a) && !overlaps(&product.b))) &&
         !overlaps(product.up) && std::ranges::none_of(product.epilogue.operands(), is_in_the_way);
}

}  // namespace

Precision resolve_precision(std::string_view op, Precision precision, DType dtype) {
  if (precision == Precision::Default) {
    const bool allowed = environment_switch("TILEWRIGHT_ALLOW_TF32");
    return allowed && dtype == DType::Float32 ? Precision::Tf32 : Precision::Fp32;
  }
  check_choice(op, "precision", precision, Precision::Tf32);
  if (precision != Precision::Fp32 && dtype != DType::Float32) {
    throw Error(concat(op, ": TF32 was asked for (use_tf32=True, or precision 'tf32' or 'tf32x3') ",
                       "but the operands are ", dtype, "; it needs float32 operands"));
  }
  return precision;
}

void run_product(const Product& product, StreamRef stream) {
  check_activation(product.op, product.epilogue.activation);
  const Precision precision = resolve_precision(product.op, product.precision, product.a.dtype);
  const TensorView& out = product.out;
  const Call call(product.op, out.device, stream);
  if (out.numel() == 0) return call.record_no_kernel();
  if (can_write_in_place(product)) return run_batches(call, product, out, precision);

  Staging staging(call);
  run_batches(call, product, staging.stand_in(out, written_dtype(product), row_major(out.shape)),
              precision);
  staging.finish();
}

}  // namespace tilewright::ops
