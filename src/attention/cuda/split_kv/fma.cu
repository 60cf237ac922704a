// A chunk's products by FMA, for float32 and for GPUs that may not use tensor cores.
#include "attention/cuda/split_kv/kernel.cuh"

namespace tilewright::gpu {
namespace split_kv {
namespace {

template <class T, int kHead>
class FmaProducts {
 public:
  TW_DEVICE explicit FmaProducts(const std::byte* queries)
      : query_(queries + lane_index() / 4 * Layout::kPitch) {}

  /// A lane's columns come in fours, so that one load gets them.
  TW_DEVICE static int column(int j, int half) {
    return j / 2 * 32 + lane_index() / 4 * 4 + j % 2 * 2 + half;
  }

  TW_DEVICE void score(float (&scores)[4], const std::byte* stage) const {
#pragma unroll
    for (float& score : scores) score = 0;
#pragma unroll 2
    for (int first = 0; first < kHead; first += 4) {
      const Four query = four(query_, first);
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const Four key = four(stage + key_of_score(e, lane_index() % 4) * Layout::kPitch, first);
#pragma unroll
        for (int i = 0; i < 4; ++i) scores[e] += query[i] * key[i];
      }
    }
  }

  TW_DEVICE void accumulate(float (&acc)[kHead / 16][4], const float (&weights)[4],
                            const std::byte* stage) const {
#pragma unroll 1
    for (int t = 0; t < 4; ++t) {
      const int owner = lane_index() % 4 * 8 + t;
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const float weight[] = {__shfl_sync(~0U, weights[e], owner),
                                __shfl_sync(~0U, weights[e], owner + 4)};
        const std::byte* row = stage + Layout::kValuesAt + key_of_score(e, t) * Layout::kPitch;
#pragma unroll
        for (int j = 0; j < kHead / 16; j += 2) {
          const Four values = four(row, column(j, 0));
#pragma unroll
          for (int i = 0; i < 8; ++i) acc[j + i / 4][i % 4] += weight[i % 2] * values[i / 2];
        }
      }
    }
  }

 private:
  using Layout = Stage<T, kHead>;
  using Four = Packed<float, 4>;

  TW_DEVICE static Four four(const std::byte* row, int first) {
    const auto x =
        reinterpret<Packed<T, 4>>(load_aligned<4>(reinterpret_cast<const T*>(row) + first));
    return {x[0], x[1], x[2], x[3]};
  }

  const std::byte* query_;
};

}  // namespace
}  // namespace split_kv

void attend_split_kv_by_fma(const SplitKvLaunch& request, void* stream) {
  with_type_and_head(request.problem, [&]<class T, int kHead>(T, Constant<kHead>) {
    split_kv::launch_kernel<T, kHead, split_kv::FmaProducts<T, kHead>>(request, stream);
  });
}

}  // namespace tilewright::gpu
