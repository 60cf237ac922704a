#include "attention/paged.hpp"

#include <cmath>

#include "attention/run.hpp"
#include "core/text.hpp"
#include "op/checks.hpp"

namespace tilewright::ops {
namespace {

using attn::Problem;

constexpr std::string_view kOp = "attention";
static_assert(kPageTokens == attn::kPageKeys);

const void* checked_vector(Argument first, std::string_view name, const TensorView* vector,
                           DType dtype, std::int64_t length) {
  if (vector == nullptr) return nullptr;
  check_dense(kOp, first, {name, *vector}, dtype, {length});
  return vector->data;
}

const std::int32_t* checked_indices(const TensorView& qkv, std::string_view name,
                                    const TensorView& indices, std::int64_t length) {
  return static_cast<const std::int32_t*>(
      checked_vector({"qkv", qkv}, name, &indices, DType::Int32, length));
}

Problem checked_heads(const TensorView& qkv, const TensorView& out) {
  const Argument first{"qkv", qkv};
  check_model_dtype(kOp, first);
  const std::int64_t heads = out.rank() == 3 ? out.shape[1] : 0;
  const std::int64_t kv_heads = qkv.rank() == 3 ? (qkv.shape[1] - heads) / 2 : 0;
  if (qkv.numel() == 0 || heads < 1 || kv_heads < 1 || heads % kv_heads != 0 ||
      qkv.shape[2] > largest_paged_head(qkv.device)) {
    throw ValueError(concat(kOp, ": qkv has shape ", qkv.shape, " and out ", out.shape,
                            "; expected [rows, heads + 2 kv_heads, head_size] and [rows, heads, ",
                            "head_size], not empty, with heads a multiple of kv_heads and a ",
                            "head_size of at most ", largest_paged_head(qkv.device)));
  }
  const std::int64_t rows = qkv.shape[0], size = qkv.shape[2];
  check_dense(kOp, first, first, qkv.dtype, {rows, heads + 2 * kv_heads, size});
  check_dense(kOp, first, {"out", out}, qkv.dtype, {rows, heads, size});
  check_apart(kOp, {"out", out}, first);
  return {.dtype = qkv.dtype,
          .heads = static_cast<int>(heads),
          .kv_heads = static_cast<int>(kv_heads),
          .head_size = static_cast<int>(size),
          .q = {qkv.data, qkv.shape[1] * size, 1, 0, size},
          .out = {out.data, heads * size, 1, 0, size},
          .rows = static_cast<int>(rows),
          .causal = true};
}

void add_cache(Problem& problem, Argument first, const PagedCache& cache, std::int64_t sequences) {
  const std::int64_t pages = cache.keys.rank() > 0 ? cache.keys.shape[0] : 0;
  const Dims shape = kv_pages_shape(pages, problem.kv_heads, problem.head_size);
  check_dense(kOp, first, {"the cached keys", cache.keys}, problem.dtype, shape, kVectorAlignment);
  check_dense(kOp, first, {"the cached values", cache.values}, problem.dtype, shape,
              kVectorAlignment);
  const TensorView& table = cache.page_table;
  check_view(kOp, {"the page table", table});
  check_same_device(kOp, first, {"the page table", table});
  if (table.dtype != DType::Int32 || table.rank() != 2 || table.shape[0] != sequences ||
      table.shape[1] == 0 || (table.shape[1] > 1 && table.strides[1] != 1)) {
    throw ValueError(concat(kOp, ": the page table is ", name_of(table.dtype), " ", table.shape,
                            "; expected int32 [", sequences, ", pages], with no gaps in a row"));
  }
  if (cache.longest < 1 || pages < 1) {
    throw ValueError(concat(kOp, ": the cache has ", pages, " pages, for sequences of up to ",
                            cache.longest, " tokens; expected both to be at least 1"));
  }
  const std::int64_t head_stride = shape[2] * shape[3];
  problem.sequences = static_cast<int>(sequences);
  problem.most_keys = static_cast<int>(std::min(cache.longest, table.shape[1] * kPageTokens));
  problem.k = problem.v = {cache.keys.data, shape[3], 1, shape[1] * head_stride, head_stride};
  problem.v.data = cache.values.data;
  problem.page_table = static_cast<const std::int32_t*>(table.data);
  problem.table_pitch = table.strides[0];
  problem.pages = static_cast<int>(pages);
}

void add_layer(Problem& problem, Argument first, const AttentionLayer& layer) {
  if (!std::isfinite(layer.scale) || !std::isfinite(layer.softcap) || layer.softcap < 0 ||
      layer.window < 0) {
    throw ValueError(concat(kOp, ": scale is ", layer.scale, ", softcap ", layer.softcap,
                            " and window ", layer.window,
                            "; expected finite numbers, the last two not negative"));
  }
  const int size = problem.head_size;
  if (layer.inverse_frequencies != nullptr && size % 2 != 0) {
    throw ValueError(concat(kOp, ": a head has ", size, " values; RoPE needs an even number"));
  }
  problem.scale = layer.scale;
  problem.softcap = layer.softcap;
  if (layer.window > 0 && layer.window < problem.most_keys) {
    problem.window = static_cast<int>(layer.window);
  }
  problem.has_wide_sinks = layer.sinks != nullptr && layer.sinks->dtype == DType::Float32;
  problem.sinks =
      checked_vector(first, "sinks", layer.sinks,
                     problem.has_wide_sinks ? DType::Float32 : problem.dtype, problem.heads);
  problem.new_tokens = {
      .are_appended = true,
      .query_norm = checked_vector(first, "query_norm", layer.query_norm, problem.dtype, size),
      .key_norm = checked_vector(first, "key_norm", layer.key_norm, problem.dtype, size),
      .eps = static_cast<float>(layer.eps),
      .weight_offset = static_cast<float>(layer.weight_offset),
      .inverse_frequencies = static_cast<const float*>(checked_vector(
          first, "inverse_frequencies", layer.inverse_frequencies, DType::Float32, size / 2)),
      .rope_factor = static_cast<float>(layer.rope_factor)};
}

}  // namespace

Dims kv_pages_shape(std::int64_t pages, std::int64_t kv_heads, std::int64_t head_size) {
  return {pages, kv_heads, kPageTokens, round_up(head_size, 8)};
}

std::int64_t largest_paged_head(Device device) {
  return device.is_cuda() ? attn::kLargestHead : std::numeric_limits<int>::max();
}

void attend_chunks(const TensorView& qkv, const TensorView& starts, const TensorView& positions,
                   std::int64_t longest_chunk, const PagedCache& cache, const AttentionLayer& layer,
                   const TensorView& out, StreamRef stream) {
  Problem problem = checked_heads(qkv, out);
  add_cache(problem, {"qkv", qkv}, cache, std::max<std::int64_t>(starts.numel() - 1, 1));
  add_layer(problem, {"qkv", qkv}, layer);
  problem.query_starts = checked_indices(qkv, "starts", starts, problem.sequences + 1);
  problem.positions = checked_indices(qkv, "positions", positions, problem.rows);
  if (longest_chunk < 1) {
    throw ValueError(
        concat(kOp, ": the longest chunk has ", longest_chunk, " tokens; expected at least 1"));
  }
  problem.most_queries = static_cast<int>(std::min<std::int64_t>(longest_chunk, problem.rows));
  attn::run(Call(kOp, qkv.device, stream), problem);
}

void attend_steps(const TensorView& qkv, const TensorView& positions, const PagedCache& cache,
                  const AttentionLayer& layer, const TensorView& out, bool prefetches,
                  StreamRef stream) {
  Problem problem = checked_heads(qkv, out);
  add_cache(problem, {"qkv", qkv}, cache, problem.rows);
  add_layer(problem, {"qkv", qkv}, layer);
  problem.positions = checked_indices(qkv, "positions", positions, problem.rows);
  problem.most_queries = 1;
  problem.q.outer_stride = problem.q.row_stride;
  problem.out.outer_stride = problem.out.row_stride;
  problem.prefetches = prefetches;
  attn::run(Call(kOp, qkv.device, stream), problem);
}

}  // namespace tilewright::ops
