// A chunk's products on tensor cores. The scores are Q K^T, with the queries in the upper half of
// A. Their fragments are then the B operand of V^T P^T, which wastes no row and half the registers.
#include "attention/cuda/split_kv/kernel.cuh"
#include "device/ptx/mma.cuh"

namespace tilewright::gpu {
namespace split_kv {
namespace {

template <class T, int kHead>
class MmaProducts {
 public:
  TW_DEVICE explicit MmaProducts(const std::byte* queries) {
    const std::uint32_t first =
        ptx::shared_address(queries) + lane_index() % 8 * Layout::kPitch + lane_index() / 8 * 16;
#pragma unroll
    for (int j = 0; j < kHead / 32; ++j) ptx::load_matrices<false>(queries_[j], first + j * 64);
  }

  TW_DEVICE static int column(int j, int half) { return 16 * j + 8 * half + lane_index() / 4; }

  TW_DEVICE void score(float (&scores)[4], const std::byte* stage) const {
    float early[4] = {}, late[4] = {};
#pragma unroll
    for (int j = 0; j < kHead / 16; ++j) {
      const std::uint32_t query[] = {queries_[j / 2][j % 2 * 2], 0, queries_[j / 2][j % 2 * 2 + 1],
                                     0};
      std::uint32_t keys[4];
      ptx::load_matrices<false>(keys, own_row(stage) + j * 32);
      ptx::mma<T>(early, query, keys);
      ptx::mma<T>(late, query, keys + 2);
    }
    scores[0] = early[0], scores[1] = early[1], scores[2] = late[0], scores[3] = late[1];
  }

  TW_DEVICE void accumulate(float (&acc)[kHead / 16][4], const float (&weights)[4],
                            const std::byte* stage) const {
    const std::uint32_t rounded[] = {round_pair<T>(weights[0], weights[1]),
                                     round_pair<T>(weights[2], weights[3])};
#pragma unroll
    for (int j = 0; j < kHead / 16; ++j) {
      std::uint32_t values[4];
      ptx::load_matrices<true>(values, own_row(stage) + Layout::kValuesAt + j * 32);
      ptx::mma<T>(acc[j], values, rounded);
    }
  }

 private:
  using Layout = Stage<T, kHead>;

  // What this lane gives ldmatrix for 16 keys by 16 columns.
  TW_DEVICE static std::uint32_t own_row(const std::byte* stage) {
    const int lane = lane_index();
    return ptx::shared_address(stage) + (lane / 16 * 8 + lane % 8) * Layout::kPitch +
           lane / 8 % 2 * 16;
  }

  std::uint32_t queries_[kHead / 32][4];
};

}  // namespace
}  // namespace split_kv

void attend_split_kv_by_mma(const SplitKvLaunch& request, void* stream) {
  with_type_and_head(request.problem, [&]<class T, int kHead>(T, Constant<kHead>) {
    if constexpr (kIs16BitFloat<T>) {
      split_kv::launch_kernel<T, kHead, split_kv::MmaProducts<T, kHead>>(request, stream);
    }
  });
}

}  // namespace tilewright::gpu
