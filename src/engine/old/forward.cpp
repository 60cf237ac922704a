#include "engine/old/forward.hpp"

#include <algorithm>
#include <numeric>

#include "decoder/ops.hpp"

namespace tilewright::llm {
namespace {

Buffer allocate_rows(const Model& model, std::int64_t rows, int width, StreamRef stream) {
  return {static_cast<std::size_t>(rows * width * size_of(model.dtype)), model.device, stream};
}

TensorView view_of(const Model& model, const Buffer& memory, const Dims& shape) {
  return TensorView::contiguous(memory.data(), model.dtype, shape, model.device);
}

void after_norm(const Model& model, const TensorView& x, const NormWeights& weights,
                const LinearWeights& layer, const TensorView& out, StreamRef stream,
                Activation activation = Activation::None) {
  const Norm norm{weights.weight, weights.bias, model.weights.norm_eps};
  ops::project(x, {&layer, 1}, out, {.norm = &norm, .activation = activation, .prefetches = true},
               stream);
}

TensorView cache_layout(const Model& model, std::int64_t sequences, int capacity) {
  return view_of(
      model, {},
      ops::kv_cache_shape(sequences, model.sizes.heads, capacity, model.sizes.head_size()));
}

// Returns the residual stream [rows, width] after the last block. `attend(block, qkv, out, scale)`
// knows how the rows form sequences.
//
// Nothing in a pass writes weights, and it begins with an embedding, which does not prefetch. So
// every later op may prefetch its weights, and what earlier passes cached.
template <class Attend>
Buffer forward(const Model& model, const TensorView& ids, const TensorView& positions,
               const Attend& attend, StreamRef stream) {
  const Gpt2Weights& weights = model.weights;
  const std::int64_t rows = ids.shape[0];
  const int width = model.sizes.width, heads = model.sizes.heads,
            head_size = model.sizes.head_size();
  Buffer residual = allocate_rows(model, rows, width, stream);
  const Buffer narrow = allocate_rows(model, rows, width, stream);
  const Buffer wide = allocate_rows(model, rows, model.sizes.widest, stream);
  const TensorView x = view_of(model, residual, {rows, width});
  const TensorView qkv = view_of(model, wide, {rows, 3 * width});
  const TensorView qkv_by_head = view_of(model, wide, {rows, 3, heads, head_size});
  const TensorView attended = view_of(model, narrow, {rows, width});
  const TensorView attended_by_head = view_of(model, narrow, {rows, heads, head_size});
  const ops::ProjectOptions onto_residual{.adds_to_out = true, .prefetches = true};

  const ops::Lookup places{weights.position_embedding, positions};
  ops::embed({weights.token_embedding, ids}, x, {.places = &places}, stream);
  for (std::size_t index = 0; index < weights.blocks.size(); ++index) {
    const Gpt2Block& block = weights.blocks[index];
    const TensorView hidden = view_of(model, wide, {rows, rows_of(block.mlp_up).shape[0]});

    after_norm(model, x, block.attention_norm, block.qkv, qkv, stream);
    attend(index, qkv_by_head, attended_by_head, block.attention_scale);
    ops::project(attended, {&block.attention_out, 1}, x, onto_residual, stream);
    after_norm(model, x, block.mlp_norm, block.mlp_up, hidden, stream, weights.activation);
    ops::project(hidden, {&block.mlp_down, 1}, x, onto_residual, stream);
  }
  return residual;
}

void apply_head(const Model& model, const Buffer& residual, const TensorView& out,
                StreamRef stream) {
  after_norm(model, view_of(model, residual, {out.shape[0], model.sizes.width}),
             model.weights.final_norm, model.weights.head, out, stream);
}

int total_length(std::span<const TokenIds> prompts) {
  return std::accumulate(prompts.begin(), prompts.end(), 0, [](int sum, const TokenIds& prompt) {
    return sum + static_cast<int>(prompt.size());
  });
}

}  // namespace

void Integers::write(std::span<const std::int32_t> values, StreamRef stream) const {
  const Dims shape{std::ssize(values)};
  transfer(TensorView::contiguous(values.data(), DType::Int32, shape), view(0, shape), stream);
}

std::vector<std::int32_t> Integers::read(std::int64_t first, std::int64_t count,
                                         StreamRef stream) const {
  std::vector<std::int32_t> values(count);
  transfer(view(first, {count}), TensorView::contiguous(values.data(), DType::Int32, {count}),
           stream);
  return values;
}

Cache::Cache(const Model& model, int sequences, int capacity)
    : model_(model),
      sequences_(sequences),
      capacity_(capacity),
      sequence_bytes_(cache_layout(model, 1, capacity).numel() * size_of(model.dtype)),
      memory_(2 * model.weights.blocks.size() * sequences * sequence_bytes_, model.device,
              model.stream) {}

ops::KvCacheView Cache::of(std::size_t block, std::int64_t first, std::int64_t count) const {
  const TensorView layout = cache_layout(model_, count, capacity_);
  ops::KvCacheView cache{layout, layout};
  std::byte* keys = memory_.data() + (2 * block * sequences_ + first) * sequence_bytes_;
  cache.keys.data = keys;
  cache.values.data = keys + sequences_ * sequence_bytes_;
  return cache;
}

Prompts::Prompts(const Model& model, std::span<const TokenIds> prompts)
    : model_(model),
      count_(static_cast<int>(prompts.size())),
      rows_(total_length(prompts)),
      longest_(static_cast<int>(std::ranges::max_element(prompts, {}, &TokenIds::size)->size())),
      integers_(model, 2 * (rows_ + count_) + 1, model.stream) {
  std::vector<std::int32_t> values(2 * (rows_ + count_) + 1);
  int row = 0;
  for (int index = 0; index < count_; ++index) {
    const auto length = static_cast<int>(prompts[index].size());
    std::ranges::copy(prompts[index], &values[row]);
    std::iota(&values[positions() + row], &values[positions() + row + length], 0);
    row += length;
    values[last_rows() + index] = row - 1;
    values[starts() + index + 1] = row;
  }
  integers_.write(values, model.stream);
}

Buffer Prompts::run_blocks(const Cache* cache, int first_sequence) const {
  const TensorView first_rows = integers_.view(starts(), {count_ + 1});
  const auto attend = [&](std::size_t block, const TensorView& qkv, const TensorView& out,
                          double scale) {
    const auto cached =
        cache ? std::optional(cache->of(block, first_sequence, count_)) : std::nullopt;
    ops::attend_prompts(qkv, first_rows, longest_, cached ? &*cached : nullptr, out, scale,
                        model_.stream);
  };
  return forward(model_, integers_.view(0, {rows_}), integers_.view(positions(), {rows_}), attend,
                 model_.stream);
}

void Prompts::all_logits(const TensorView& out) const {
  apply_head(model_, run_blocks(nullptr, 0), out, model_.stream);
}

void Prompts::last_logits(const Cache& cache, int first_sequence, const TensorView& out) const {
  const Buffer residual = run_blocks(&cache, first_sequence);
  const int width = model_.sizes.width;
  const Buffer last = allocate_rows(model_, count_, width, model_.stream);
  ops::embed({view_of(model_, residual, {rows_, width}), integers_.view(last_rows(), {count_})},
             view_of(model_, last, {count_, width}), {}, model_.stream);
  apply_head(model_, last, out, model_.stream);
}

void step_logits(const Model& model, const TensorView& ids, const TensorView& positions,
                 const Cache& cache, const TensorView& out, StreamRef stream) {
  const auto attend = [&](std::size_t block, const TensorView& qkv, const TensorView& attended,
                          double scale) {
    ops::attend_step(qkv, positions, cache.of(block, 0, ids.shape[0]), attended, scale,
                     {.prefetches = true}, stream);
  };
  apply_head(model, forward(model, ids, positions, attend, stream), out, stream);
}

}  // namespace tilewright::llm
