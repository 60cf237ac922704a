// The ops that the engine stands on refuse operands that their kernels would misread.
#include <cmath>
#include <vector>

#include "decoder/ops.hpp"
#include "support.hpp"
#include "tilewright/memory.hpp"

namespace tilewright::testing {
namespace {

class ModelOps : public ::testing::Test {
 protected:
  template <class T = float>
  TensorView array(const Dims& shape, const std::vector<T>& values = {}) {
    const DType dtype = std::is_same_v<T, float> ? DType::Float32 : DType::Int32;
    TensorView view = TensorView::contiguous(nullptr, dtype, shape);
    view.data = memory_.emplace_back(view.numel() * sizeof(T), Device::cpu()).data();
    std::fill_n(static_cast<T*>(view.data), view.numel(), T{});
    std::ranges::copy(values, static_cast<T*>(view.data));
    return view;
  }

 private:
  std::vector<Buffer> memory_;
};

TEST_F(ModelOps, TheyNameWhatDoesNotFit) {
  const TensorView one = array<int>({1});
  EXPECT_TRUE(throws<ValueError>([&] { ops::embed({array({5, 3}), one}, array({1, 4}), {}, {}); },
                                 {"table", "(5, 4)"}));
  EXPECT_TRUE(throws<ValueError>(
      [&] {
        ops::project(array({1, 8}), std::array{LinearWeights{array({4, 16})}}, array({1, 4}), {},
                     {});
      },
      {"weight", "16"}));
  const ops::Choosing choosing{
      array<int>({2, ops::kChooserWords}), {}, array<int>({2}), array<int>({1, 2})};
  EXPECT_TRUE(throws<ValueError>([&] { ops::choose_tokens(array({2, 5}), choosing, {}); },
                                 {"logits", "strides"}));
  const LinearWeights bank{array({3, 8, 8})};
  const ExpertWeights experts{
      .router = {array({3, 8})}, .top_k = 4, .gate = bank, .up = bank, .down = bank};
  EXPECT_TRUE(
      throws<ValueError>([&] { ops::mix_experts(array({1, 8}), experts, array({1, 8}), {}, {}); },
                         {"picks 4 experts", "1 to 3"}));
}

}  // namespace
}  // namespace tilewright::testing
