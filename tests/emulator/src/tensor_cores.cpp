// mma.sync and ldmatrix, with the layouts of fragments that the PTX manual gives.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "barriers.hpp"

namespace emulator {
namespace {

template <class Record>
Record& record_of(const LaneRecords& records, int lane) {
  if (records[lane] == nullptr) fault("a matrix instruction in a warp that lacks some lanes");
  return *static_cast<Record*>(records[lane]);
}

template <MmaType kType>
float element_of(std::uint32_t word, int index) {
  if (kType == MmaType::Tf32) return std::bit_cast<float>(word & ~0x1FFFU);
  const auto bits = static_cast<std::uint16_t>(word >> 16 * index);
  if (kType == MmaType::BFloat16) return std::bit_cast<float>(std::uint32_t{bits} << 16);
  return static_cast<float>(std::bit_cast<_Float16>(bits));
}

// Tensor cores truncate their sums, which biases a long one. They also truncate each term, which
// this leaves out.
float truncate(double sum) {
  const auto nearest = static_cast<float>(sum);
  const bool is_past = std::abs(nearest) > std::abs(sum) && !std::isinf(nearest);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(nearest) - is_past);
}

struct Mma {
  float* d;
  const std::uint32_t* a;
  const std::uint32_t* b;
};

template <MmaType kType>
void run_mma(const LaneRecords& records) {
  constexpr int kPerWord = kType == MmaType::Tf32 ? 1 : 2, kDepth = 8 * kPerWord;
  double a[16][kDepth], b[kDepth][8], d[16][8];
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const Mma& mine = record_of<Mma>(records, lane);
    const int group = lane / 4, member = lane % 4;
    for (int word = 0; word < 4; ++word) {
      d[group + word / 2 * 8][2 * member + word % 2] = mine.d[word];
      for (int i = 0; i < kPerWord; ++i) {
        a[group + word % 2 * 8][(member + word / 2 * 4) * kPerWord + i] =
            element_of<kType>(mine.a[word], i);
        if (word < 2)
          b[(member + word * 4) * kPerWord + i][group] = element_of<kType>(mine.b[word], i);
      }
    }
  }
  float results[16][8];
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < kDepth; ++k) {
      for (int col = 0; col < 8; ++col) d[row][col] += a[row][k] * b[k][col];
    }
    std::ranges::transform(d[row], results[row], truncate);
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int word = 0; word < 4; ++word) {
      static_cast<Mma*>(records[lane])->d[word] =
          results[lane / 4 + word / 2 * 8][lane % 4 * 2 + word % 2];
    }
  }
}

struct DoubleMma {
  double* d;
  double a[2];
  double b;
};

void run_double_mma(const LaneRecords& records) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    double* const d = record_of<DoubleMma>(records, lane).d;
    for (int word = 0; word < 4; ++word) {
      const int col = lane % 4 * 2 + word % 2;
      for (int k = 0; k < 4; ++k) {
        d[word] += record_of<DoubleMma>(records, lane / 4 * 4 + k).a[word / 2] *
                   record_of<DoubleMma>(records, col * 4 + k).b;
      }
    }
  }
}

struct MatrixLoad {
  std::uint32_t* out;
  const std::byte* row;
};

template <bool kTransposed>
void run_load(const LaneRecords& records) {
  std::uint16_t rows[kWarpSize][8];
  for (int lane = 0; lane < kWarpSize; ++lane) {
    std::memcpy(rows[lane], record_of<MatrixLoad>(records, lane).row, sizeof rows[lane]);
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](int row, int col) -> std::uint32_t {
        return kTransposed ? rows[8 * matrix + col][row] : rows[8 * matrix + row][col];
      };
      static_cast<MatrixLoad*>(records[lane])->out[matrix] =
          element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

}  // namespace

void mma(MmaType type, float* d, const std::uint32_t* a, const std::uint32_t* b, Site site) {
  constexpr WarpOperation kOperations[] = {run_mma<MmaType::Float16>, run_mma<MmaType::BFloat16>,
                                           run_mma<MmaType::Tf32>};
  Mma record{d, a, b};
  run_in_warp(kAllLanes, kOperations[static_cast<int>(type)], &record, site);
}

void mma(double* d, double upper_a, double lower_a, double b, Site site) {
  DoubleMma record{d, {upper_a, lower_a}, b};
  run_in_warp(kAllLanes, run_double_mma, &record, site);
}

void load_matrices(std::uint32_t* out, std::uint32_t address, bool transposed, Site site) {
  MatrixLoad record{out, shared_pointer(address, 16)};
  run_in_warp(kAllLanes, transposed ? run_load<true> : run_load<false>, &record, site);
}

}  // namespace emulator
