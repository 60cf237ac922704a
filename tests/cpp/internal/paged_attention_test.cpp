// Attention over a paged cache, against a float64 decoder layer that keeps every token.
#include <cmath>

#include "api/on_every_tier.hpp"
#include "attention/paged.hpp"
#include "attention/plan.hpp"

namespace tilewright::testing {
namespace {

using Values = std::vector<double>;

struct Setting {
  DType dtype;
  int heads, kv_heads, size;
  bool is_plain = false;  // as GPT-2's, with none of the options
  double softcap = 0;
};

// Scattered pages that start as NaN, with the reference's copy of what they should hold.
class Layer {
 public:
  static constexpr int kSequences = 3, kPagesEach = 4, kWindow = 100;

  Layer(const Setting& setting, Device device, std::int64_t longest)
      : is_(setting),
        device_(device),
        keys_(ops::kv_pages_shape(kSequences * kPagesEach + 1, is_.kv_heads, is_.size), is_.dtype,
              device),
        values_(keys_.view().shape, is_.dtype, device),
        sinks_(drawn({is_.heads}, is_.dtype)),
        query_norm_(drawn({is_.size}, is_.dtype)),
        key_norm_(drawn({is_.size}, is_.dtype)),
        frequencies_(drawn({is_.size / 2}, DType::Float32)),
        longest_(longest) {
    layer_.scale = 0.5 / std::sqrt(is_.size);
    if (is_.is_plain) return;
    layer_ = {layer_.scale,      kWindow, is_.softcap, &sinks_.view(),       &query_norm_.view(),
              &key_norm_.view(), 1e-2,    0.5,         &frequencies_.view(), 0.75};
  }

  /// Gives each sequence that many more tokens. In a step, 0 is a row of padding.
  void advance(const std::vector<int>& counts, bool is_step) {
    const std::int64_t pitch = ceil_div(longest_, ops::kPageTokens);
    Values positions, starts{0}, table(kSequences * pitch);
    for (int sequence = 0; sequence < kSequences; ++sequence) {
      const auto length = static_cast<int>(history_[sequence].size());
      for (int i = 0; i < counts[sequence]; ++i) positions.push_back(length + i);
      if (counts[sequence] == 0) positions.push_back(-1);
      starts.push_back(static_cast<double>(positions.size()));
      for (int page = 0; page * ops::kPageTokens < length + counts[sequence]; ++page) {
        table[sequence * pitch + page] = (kPagesEach - page) * kSequences - sequence;
      }
    }
    const std::int64_t rows = std::ssize(positions);
    const Array qkv = drawn({rows, is_.heads + 2 * is_.kv_heads, is_.size}, is_.dtype);
    const Values expected = reference(qkv.values(), starts, positions);

    const Array out({rows, is_.heads, is_.size}, is_.dtype, device_);
    const Array pages = integers({kSequences, pitch}, table);
    const Array places = integers({rows}, positions), firsts = integers({kSequences + 1}, starts);
    const ops::PagedCache cache{keys_.view(), values_.view(), pages.view(), longest_};
    if (is_step) {
      ops::attend_steps(qkv.view(), places.view(), cache, layer_, out.view(), true, {});
    } else {
      ops::attend_chunks(qkv.view(), firsts.view(), places.view(), std::ranges::max(counts), cache,
                         layer_, out.view(), {});
    }

    // Two units of roundoff in a value of 2, but for float32 also the sine's error.
    const double bound = is_.dtype == DType::BFloat16  ? 0x1p-6
                         : is_.dtype == DType::Float16 ? 0x1p-9
                                                       : 1e-5;
    const Values actual = out.values();
    for (std::size_t i = 0; i < actual.size(); ++i) {
      ASSERT_NEAR(actual[i], expected[i], bound)
          << last_kernel()->name << " at position " << positions[i / is_.size / is_.heads];
    }
  }

 private:
  Array drawn(const Dims& shape, DType dtype) {
    Array array(shape, dtype, device_);
    Values values(array.view().numel());
    std::ranges::generate(values,
                          [&] { return std::uniform_real_distribution(-2.0, 2.0)(random_); });
    array.assign(values);
    return array;
  }

  Array integers(const Dims& shape, const Values& values) const {
    Array array(shape, DType::Int32, device_);
    array.assign(values);
    return array;
  }

  void transform(double* head, const Values& weight, const Values& frequencies,
                 int position) const {
    const double root =
        std::sqrt(std::inner_product(head, head + is_.size, head, 0.0) / is_.size + layer_.eps);
    for (int i = 0; i < is_.size; ++i) head[i] *= (weight[i] + layer_.weight_offset) / root;
    for (int i = 0, half = is_.size / 2; i < half; ++i) {
      const double angle = static_cast<float>(position * frequencies[i]);  // as transformers has it
      const double x = head[i] * layer_.rope_factor, y = head[i + half] * layer_.rope_factor;
      head[i] = x * std::cos(angle) - y * std::sin(angle);
      head[i + half] = y * std::cos(angle) + x * std::sin(angle);
    }
  }

  // For the latest of `tokens`.
  void attend(const std::vector<Values>& tokens, int head, double sink, double* out) const {
    const int kv_head = head / (is_.heads / is_.kv_heads), length = static_cast<int>(tokens.size());
    const double* query = &tokens.back()[head * is_.size];
    double total = is_.is_plain ? 0 : std::exp(sink);
    for (int at = is_.is_plain ? 0 : std::max(length - kWindow, 0); at < length; ++at) {
      const double* key = &tokens[at][(is_.heads + kv_head) * is_.size];
      double score = std::inner_product(query, query + is_.size, key, 0.0) * layer_.scale;
      if (layer_.softcap > 0) score = layer_.softcap * std::tanh(score / layer_.softcap);
      const double weight = std::exp(score);
      total += weight;
      for (int i = 0; i < is_.size; ++i) out[i] += weight * key[is_.kv_heads * is_.size + i];
    }
    for (int i = 0; i < is_.size; ++i) out[i] /= total;
  }

  Values reference(const Values& qkv, const Values& starts, const Values& positions) {
    const Values norms[] = {query_norm_.values(), key_norm_.values()};
    const Values frequencies = frequencies_.values(), sinks = sinks_.values();
    const int width = (is_.heads + 2 * is_.kv_heads) * is_.size;
    Values out(positions.size() * is_.heads * is_.size);
    for (int row = 0, sequence = 0; row < std::ssize(positions); ++row) {
      if (row == starts[sequence + 1]) ++sequence;
      if (positions[row] < 0) continue;
      Values& token = history_[sequence].emplace_back(&qkv[row * width], &qkv[row * width] + width);
      for (int head = 0; head < is_.heads + is_.kv_heads && !is_.is_plain; ++head) {
        transform(&token[head * is_.size], norms[head >= is_.heads], frequencies, positions[row]);
      }
      for (int head = 0; head < is_.heads; ++head) {
        attend(history_[sequence], head, sinks[head], &out[(row * is_.heads + head) * is_.size]);
      }
    }
    return out;
  }

  Setting is_;
  Device device_;
  std::mt19937 random_{0};
  Array keys_, values_, sinks_, query_norm_, key_norm_, frequencies_;
  std::int64_t longest_;
  ops::AttentionLayer layer_;
  std::vector<Values> history_[kSequences];
};

class PagedAttention : public OnEveryTier {};
TW_RUN_ON_EVERY_TIER(PagedAttention);

TEST_P(PagedAttention, ChunksAndStepsSeeWhatEarlierOnesCached) {
  for (const Setting& setting : {Setting{DType::BFloat16, 4, 2, 128},
                                 {DType::BFloat16, 4, 2, 128, false, 4},
                                 {DType::Float16, 10, 1, 64},
                                 {DType::Float16, 10, 1, 64, false, 4},
                                 {DType::Float16, 2, 1, 256, false, 4},
                                 {DType::Float32, 4, 2, 64, true},
                                 {DType::Float32, 2, 1, 128},
                                 {DType::Float32, 2, 2, 22, false, 4},
                                 {DType::Float16, 2, 2, 5, true},
                                 {DType::BFloat16, 2, 1, 64, true}}) {
    // The bound on the lengths decides whether, and how, the keys are split.
    for (const std::int64_t longest : {256, 512, 2048, 65536}) {
      SCOPED_TRACE(::testing::Message() << "head " << setting.size << ", longest " << longest);
      Layer layer(setting, device(), longest);
      layer.advance({1, 0, 1}, true);
      layer.advance({62, 98, 2}, false);
      for (int step = 0; step < 3; ++step) layer.advance({1, 1, step % 2}, true);
      layer.advance({1, 140, 3}, false);
      layer.advance({2, 1, 1}, false);
      layer.advance({1, 1, 1}, false);
      layer.advance({0, 1, 1}, true);
    }
  }
}

TEST(PagedAttentionChecks, RefuseWhatAKernelWouldMisread) {
  const Device cpu = Device::cpu();
  const Array qkv({1, 4, 8}, DType::Float32, cpu), out({1, 2, 8}, DType::Float32, cpu);
  const Array pages(ops::kv_pages_shape(1, 1, 8), DType::Float32, cpu);
  const Array table({1, 1}, DType::Int32, cpu), positions({1}, DType::Int32, cpu);
  const ops::PagedCache cache{pages.view(), pages.view(), table.view(), 1};
  const auto refuses = [&](const ops::PagedCache& given, const ops::AttentionLayer& layer,
                           const Array& result, Words words) {
    return throws<ValueError>(
        [&] {
          ops::attend_steps(qkv.view(), positions.view(), given, layer, result.view(), false, {});
        },
        words);
  };
  EXPECT_TRUE(refuses(cache, {}, qkv, {"heads + 2 kv_heads"}));
  EXPECT_TRUE(refuses({pages.view(), out.view(), table.view(), 1}, {}, out, {"cached values"}));
  EXPECT_TRUE(refuses({pages.view(), pages.view(), positions.view(), 1}, {}, out, {"page table"}));
  EXPECT_TRUE(refuses({pages.view(), pages.view(), table.view(), 0}, {}, out, {"0 tokens"}));
  EXPECT_TRUE(refuses(cache, {.window = -1}, out, {"window -1"}));
  EXPECT_TRUE(refuses(cache, {.key_norm = &out.view()}, out, {"key_norm"}));
}

TEST(AttentionPlanner, EveryPlanFitsItsGpu) {
  for (const int sm : {80, 86, 89, 90, 100, 120}) {
    const Target target = Target::of(DeviceCapabilities::for_sm(sm));
    for (const DType dtype : {DType::Float32, DType::BFloat16}) {
      for (int shape = 0; shape < 3 * 4 * 6; ++shape) {
        const attn::Problem problem{.dtype = dtype,
                                    .sequences = 1 << shape / 3 % 4 * 2,
                                    .heads = 16,
                                    .kv_heads = 2,
                                    .head_size = 64 << shape % 3,
                                    .most_queries = 1,
                                    .most_keys = 1 << shape / 12 * 4};
        const attn::SplitKvPlan plan = attn::plan_for(problem, target).split_kv;
        EXPECT_LT(plan.shared_bytes(problem), target.shared_mem_per_block);
        EXPECT_LE(plan.in_cluster ? plan.splits : 1, target.largest_cluster());
        EXPECT_GE(plan.stages, 1);
      }
    }
  }
}

}  // namespace
}  // namespace tilewright::testing
