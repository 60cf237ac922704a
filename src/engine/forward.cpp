// Nothing in a pass writes weights, and it begins with the embedding, which does not prefetch. So
// every later op may prefetch its weights, the frame, and what earlier passes cached.
#include "engine/forward.hpp"

#include <numeric>

#include "core/portable.hpp"
#include "decoder/ops.hpp"

namespace tilewright::engine {
namespace {

// Activations [rows, width], in the stream's order.
struct Rows {
  Rows(const Model& model, std::int64_t rows, std::int64_t width, StreamRef stream)
      : memory(rows * width * size_of(model.dtype), model.device, stream),
        view(TensorView::contiguous(memory.data(), model.dtype, {rows, width}, model.device)) {}

  Buffer memory;
  TensorView view;
};

class Pass {
 public:
  Pass(const Model& model, const Frame& frame, const KvCache& cache, StreamRef stream)
      : model_(model),
        weights_(model.weights),
        frame_(frame),
        cache_(cache),
        stream_(stream),
        x_(rows(model.sizes.width)) {}

  void run(const TensorView* latest, const TensorView& logits) const {
    embed(latest);
    for (std::size_t index = 0; index < weights_.layers.size(); ++index) {
      const DecoderLayer& layer = weights_.layers[index];
      add_branch(layer.post_attention_norm, [&](const TensorView& out, bool adds) {
        attention(index, layer.attention_norm, layer.attention, out, adds);
      });
      add_branch(layer.post_mlp_norm, [&](const TensorView& out, bool adds) {
        std::visit([&](const auto& weights) { mlp(layer.mlp_norm, weights, out, adds); },
                   layer.mlp);
      });
    }
    if (logits.shape[0] > 0) head(logits);
  }

 private:
  Rows rows(std::int64_t width) const { return {model_, frame_.shape.rows, width, stream_}; }

  void embed(const TensorView* latest) const {
    std::optional<ops::Lookup> places;
    if (weights_.position_embedding)
      places.emplace(ops::Lookup{*weights_.position_embedding, frame_.positions});
    ops::embed({weights_.embedding, frame_.ids}, x_.view,
               {weights_.embedding_scale, places ? &*places : nullptr, latest}, stream_);
  }

  // x += post_norm(branch(x)). With no norm, the branch's last product does the adding.
  template <class Branch>
  void add_branch(const std::optional<Norm>& post_norm, const Branch& branch) const {
    if (!post_norm) return branch(x_.view, true);
    const Rows result = rows(model_.sizes.width);
    branch(result.view, false);
    ops::normalize(result.view, *post_norm, x_.view, true, stream_);
  }

  void attention(std::size_t index, const Norm& norm, const AttentionWeights& weights,
                 const TensorView& out, bool adds) const {
    const Rows qkv = rows(model_.sizes.q_width + 2 * model_.sizes.kv_width);
    const Rows attended = rows(model_.sizes.q_width);
    ops::project(x_.view, weights.qkv, qkv.view, {.norm = &norm, .prefetches = true}, stream_);
    attend(index, weights, by_head(qkv.view), by_head(attended.view));
    ops::project(attended.view, {&weights.out, 1}, out,
                 {.adds_to_out = adds, .prefetches = true, .paces = true}, stream_);
  }

  // QK-norm, RoPE, the append to the cache, and attention itself.
  void attend(std::size_t index, const AttentionWeights& weights, const TensorView& qkv,
              const TensorView& out) const {
    const auto& [rows, decodes, chunks, samples, longest, longest_chunk] = frame_.shape;
    const ops::AttentionLayer layer = layer_of(weights);
    const auto cache_of = [&](int first, int count) {
      return ops::PagedCache{cache_.keys(index), cache_.values(index),
                             rows_of(frame_.page_table, first, count), frame_.shape.longest};
    };
    if (decodes > 0) {
      ops::attend_steps(rows_of(qkv, 0, decodes), rows_of(frame_.positions, 0, decodes),
                        cache_of(0, decodes), layer, rows_of(out, 0, decodes), true, stream_);
    }
    if (const int rest = rows - decodes; rest > 0) {
      ops::attend_chunks(rows_of(qkv, decodes, rest), frame_.starts,
                         rows_of(frame_.positions, decodes, rest), longest_chunk,
                         cache_of(decodes, chunks), layer, rows_of(out, decodes, rest), stream_);
    }
  }

  void mlp(const Norm& norm, const MlpWeights& weights, const TensorView& out, bool adds) const {
    const Rows hidden = rows(shape_of(weights.up)[0]);
    ops::project(x_.view, {&weights.up, 1}, hidden.view,
                 {.norm = &norm,
                  .gate = weights.gate ? &*weights.gate : nullptr,
                  .activation = weights.activation,
                  .prefetches = true},
                 stream_);
    ops::project(hidden.view, {&weights.down, 1}, out, {.adds_to_out = adds, .prefetches = true},
                 stream_);
  }

  void mlp(const Norm& norm, const ExpertWeights& weights, const TensorView& out, bool adds) const {
    ops::mix_experts(x_.view, weights, out,
                     {.norm = &norm, .adds_to_out = adds, .prefetches = true}, stream_);
  }

  void head(const TensorView& logits) const {
    std::optional<Rows> picked;
    if (logits.shape[0] < frame_.shape.rows) {
      picked.emplace(model_, logits.shape[0], model_.sizes.width, stream_);
      ops::embed({x_.view, frame_.sample_rows}, picked->view, {}, stream_);
    }
    ops::project(picked ? picked->view : x_.view, {&weights_.head, 1}, logits,
                 {.norm = &weights_.final_norm, .prefetches = true}, stream_);
    if (weights_.logit_softcap) ops::softcap(logits, *weights_.logit_softcap, stream_);
  }

  TensorView by_head(const TensorView& view) const {
    const Dims shape{view.shape[0], view.shape[1] / weights_.head_size, weights_.head_size};
    return TensorView::contiguous(view.data, view.dtype, shape, view.device);
  }

  static ops::AttentionLayer layer_of(const AttentionWeights& weights) {
    ops::AttentionLayer layer{.scale = weights.scale,
                              .window = weights.window.value_or(0),
                              .softcap = weights.softcap.value_or(0),
                              .sinks = weights.sinks ? &*weights.sinks : nullptr};
    if (weights.q_norm) {
      layer.query_norm = &weights.q_norm->weight;
      layer.key_norm = &weights.k_norm->weight;
      layer.eps = weights.q_norm->eps;
      layer.weight_offset = weights.q_norm->weight_offset;
    }
    if (weights.rope) {
      layer.inverse_frequencies = &weights.rope->inverse_frequencies;
      layer.rope_factor = weights.rope->factor;
    }
    return layer;
  }

  const Model& model_;
  const DecoderWeights& weights_;
  const Frame& frame_;
  const KvCache& cache_;
  StreamRef stream_;
  Rows x_;  // the residual stream
};

}  // namespace

void forward(const Model& model, const Frame& frame, const KvCache& cache, const TensorView* latest,
             const TensorView& logits, StreamRef stream) {
  Pass(model, frame, cache, stream).run(latest, logits);
}

// It is one chunk, so no layer's keys are needed after that layer.
void all_logits(const Model& model, std::span<const std::int64_t> ids, const TensorView& out) {
  const auto rows = static_cast<int>(ids.size()), pages = ceil_div(rows, ops::kPageTokens);
  const FrameShape shape{.rows = rows,
                         .chunks = 1,
                         .longest = round_up(rows, ops::kPageTokens),
                         .longest_chunk = rows};
  std::vector<std::int32_t> words(Frame::words_for(shape));
  const Frame host(shape, words.data(), Device::cpu());
  std::ranges::copy(ids, words_of(host.ids));
  std::iota(words_of(host.positions), words_of(host.positions) + rows, 0);
  std::iota(words_of(host.page_table), words_of(host.page_table) + pages, 0);
  words_of(host.starts)[1] = rows;

  KvCache cache(model, 1);
  cache.grow(pages);
  const Buffer memory(words.size() * sizeof(std::int32_t), model.device, model.stream);
  upload(model, words, memory);
  forward(model, {shape, memory.data(), model.device}, cache, nullptr, out, model.stream);
}

}  // namespace tilewright::engine
