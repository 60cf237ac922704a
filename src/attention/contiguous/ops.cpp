#include <cmath>
#include <limits>

#include "attention/attention.hpp"
#include "attention/contiguous/cpu/kernels.hpp"
#include "attention/contiguous/cuda/kernels.hpp"
#include "core/text.hpp"
#include "op/call.hpp"
#include "op/checks.hpp"

namespace tilewright::ops {
namespace {

constexpr std::string_view kOp = "attention";

Attention checked_problem(const TensorView& qkv, std::int64_t sequences, const KvCacheView* cache,
                          const TensorView& out, double scale) {
  const Argument first{"qkv", qkv};
  check_model_dtype(kOp, first);
  if (qkv.rank() != 4 || qkv.numel() == 0 || qkv.shape[3] > largest_head_size(qkv.device)) {
    throw ValueError(concat(kOp, ": qkv has shape ", qkv.shape,
                            "; expected [rows, 3, heads, head_size], not empty, with a head_size ",
                            "of at most ", largest_head_size(qkv.device)));
  }
  const std::int64_t rows = qkv.shape[0], heads = qkv.shape[2], head_size = qkv.shape[3];
  check_dense(kOp, first, first, qkv.dtype, {rows, 3, heads, head_size}, kVectorAlignment);
  check_dense(kOp, first, {"out", out}, qkv.dtype, {rows, heads, head_size}, kVectorAlignment);
  check_apart(kOp, {"out", out}, first);
  if (!std::isfinite(scale) || scale <= 0) {
    throw ValueError(concat(kOp, ": scale is ", scale, "; expected a finite number above 0"));
  }
  Attention problem{.dtype = qkv.dtype,
                    .sequences = static_cast<int>(sequences),
                    .heads = static_cast<int>(heads),
                    .head_size = static_cast<int>(head_size),
                    .scale = static_cast<float>(scale),
                    .qkv = qkv.data,
                    .out = out.data};
  if (cache == nullptr) return problem;

  const std::int64_t capacity = cache->keys.rank() == 4 ? cache->keys.shape[2] : 0;
  const Dims shape = kv_cache_shape(sequences, heads, capacity, head_size);
  check_dense(kOp, first, {"the cached keys", cache->keys}, qkv.dtype, shape, kVectorAlignment);
  check_dense(kOp, first, {"the cached values", cache->values}, qkv.dtype, shape, kVectorAlignment);
  problem.cache = {cache->keys.data, cache->values.data, static_cast<int>(capacity)};
  return problem;
}

}  // namespace

Dims kv_cache_shape(std::int64_t sequences, std::int64_t heads, std::int64_t capacity,
                    std::int64_t head_size) {
  return {sequences, heads, capacity, KvCache::pitch_for(static_cast<int>(head_size))};
}

std::int64_t largest_head_size(Device device) {
  return device.is_cuda() ? Attention::kLargestGpuHead : std::numeric_limits<int>::max();
}

void attend_prompts(const TensorView& qkv, const TensorView& starts, std::int64_t longest,
                    const KvCacheView* cache, const TensorView& out, double scale,
                    StreamRef stream) {
  const std::int64_t sequences = std::max<std::int64_t>(starts.numel() - 1, 1);
  check_dense(kOp, {"qkv", qkv}, {"starts", starts}, DType::Int32, {sequences + 1});
  const PromptAttention problem{checked_problem(qkv, sequences, cache, out, scale),
                                static_cast<const std::int32_t*>(starts.data),
                                static_cast<int>(longest)};
  const std::int64_t room = cache != nullptr ? problem.cache.capacity : qkv.shape[0];
  if (longest < 1 || longest > room) {
    throw ValueError(
        concat(kOp, ": the longest prompt has ", longest, " tokens; expected 1 to ", room));
  }

  const Call call(kOp, qkv.device, stream);
  const bool on_tensor_cores = call.try_on_gpu([&] {
    if (!call.target().allows(Tier::Sm80) || !gpu::sm80::supports(problem)) return false;
    call.record("prompt_mma", Tier::Sm80, half_mma_type(qkv.dtype));
    gpu::sm80::run(problem, stream.handle);
    return true;
  });
  if (on_tensor_cores) return;
  call.record_portable("prompt");
  call.launch(problem);
}

void attend_step(const TensorView& qkv, const TensorView& positions, const KvCacheView& cache,
                 const TensorView& out, double scale, const StepOptions& options,
                 StreamRef stream) {
  const std::int64_t sequences = qkv.rank() > 0 ? qkv.shape[0] : 0;
  const StepAttention problem{checked_problem(qkv, sequences, &cache, out, scale),
                              static_cast<const std::int32_t*>(positions.data), options.prefetches};
  check_dense(kOp, {"qkv", qkv}, {"positions", positions}, DType::Int32, {sequences});
  Call(kOp, "step", qkv.device, stream).launch(problem);
}

}  // namespace tilewright::ops
