// From token ids to rows, and from logits back to ids.
#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "cpu/element.hpp"
#include "cpu/parallel.hpp"
#include "decoder/cpu/kernels.hpp"
#include "decoder/sampling.hpp"

namespace tilewright::cpu {
namespace {

// The Group of decoder/sampling.hpp, with one thread in it.
class SerialSampler {
 public:
  SerialSampler(const float* logits, int vocabulary) : logits_(logits), vocabulary_(vocabulary) {}

  template <class Visit>
  Subset for_each_token(Subset /*among*/, const Visit& visit) const {
    for (int id = 0; id < vocabulary_; ++id) visit(id, logits_[id]);
    return kAllTokens;
  }

  template <class Value, class Reducer>
  Value reduce(Value value, const Reducer& /*reducer*/) const {
    return value;
  }

  void clear() { bins_.fill(0); }
  void add(std::uint32_t bin, std::uint32_t weight) { bins_[bin] += weight; }

  const std::uint32_t* inclusive_scan() {
    std::partial_sum(bins_.begin(), bins_.end(), bins_.begin());
    return bins_.data();
  }

 private:
  const float* logits_;
  int vocabulary_;
  std::array<std::uint32_t, kSamplingBins> bins_{};
};

}  // namespace

void run(const EmbedProblem& problem) {
  const std::int64_t width = problem.width;
  with_floating_type(problem.dtype, [&]<class T>(T) {
    for (int row = 0; row < problem.rows; ++row) {
      const T* token = static_cast<const T*>(problem.tokens) + problem.token_of(row) * width;
      T* out = static_cast<T*>(problem.out) + row * width;
      const float scale = static_cast<float>(T(problem.scale));
      std::transform(token, token + width, out, [&](T value) { return T(scale * value); });
      if (problem.places == nullptr) continue;
      const T* place = static_cast<const T*>(problem.places) + problem.place_of(row) * width;
      std::transform(out, out + width, place, out, [](T a, T b) { return T(a + b); });
    }
  });
}

void run(const SoftcapProblem& problem) {
  for (std::int64_t row = 0; row < problem.rows; ++row) {
    for (float& logit : std::span(problem.logits + row * problem.pitch, problem.cols)) {
      logit = problem.cap * std::tanh(logit / problem.cap);
    }
  }
}

void run(const ChooseProblem& problem) {
  parallel_for(problem.rows, 1, [&](std::int64_t begin, std::int64_t end) {
    for (auto row = static_cast<int>(begin); row < end; ++row) {
      const Chooser chooser = problem.choosers[row];
      if (chooser.slot < 0) continue;
      float* logits = problem.logits + row * ChooseProblem::pitch_for(problem.vocabulary);
      const int words = chooser.seen != nullptr ? ceil_div(problem.vocabulary, 32) : 0;
      for (int word = 0; word < words; ++word) penalize(logits, chooser, word);
      SerialSampler group(logits, problem.vocabulary);
      problem.append(row, chooser, choose_token(group, chooser.sampling, chooser.position));
    }
  });
}

}  // namespace tilewright::cpu
