// Every tile that a tensor-core GEMM is built for. The planner scores these lists, and the kernels
// are instantiated from them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/portable.hpp"
#include "core/target.hpp"
#include "device/operand_layout.hpp"
#include "tilewright/dtype.hpp"

namespace tilewright {

/// What the tensor cores multiply.
enum class Arithmetic : std::uint8_t { Fp16, Bf16, Tf32, Tf32x3, Fp64 };

/// The epilogue stages a warp's results in a box of 16 swizzled rows, which is what one TMA store
/// moves.
inline constexpr int kBoxRows = 16;
inline constexpr int kBoxBytes = kBoxRows * kSwizzleBytes;

/// A cluster reduction exchanges accumulator fragments of 16 rows by 8 columns.
inline constexpr int kFragmentBytes = kBoxRows * 8 * 4;
constexpr int reduction_buffer_bytes(int m, int n) {
  return 4 * m * n + kPortableCluster * kFragmentBytes;
}

struct WgmmaTile {
  int m;
  int n;
  int consumers;   ///< warpgroups that multiply
  bool ping_pong;  ///< the consumers take whole tiles in turn, rather than share each one
  int boxes;       ///< per consumer warp

  static constexpr int kSharedLimit = 232448;
  static constexpr int kBarrierBytes = 256;

  constexpr int consumer_rows() const { return ping_pong ? m : m / consumers; }
  constexpr int threads() const { return 128 * (consumers + 1); }
  /// An MN-major operand is loaded in whole swizzled rows.
  constexpr int stage_bytes() const {
    return (m + (n < kSwizzleElements ? n : round_up(n, kSwizzleElements))) * kSwizzleBytes;
  }
  constexpr int box_bytes() const { return 4 * consumers * boxes * kBoxBytes; }
  constexpr int stages() const {
    return std::min(12, (kSharedLimit - kBarrierBytes - box_bytes()) / stage_bytes());
  }
  constexpr int shared_bytes() const {
    return stages() * stage_bytes() + box_bytes() + kBarrierBytes;
  }

  /// 3xTF32 keeps two sets of accumulators.
  constexpr bool fits(Arithmetic arithmetic) const {
    if (arithmetic == Arithmetic::Tf32x3) return consumer_rows() == 64 && n <= 128 && !in_between();
    return arithmetic != Arithmetic::Tf32 || !in_between();
  }
  /// Such tiles only even out the last wave, and are built for the 16-bit types alone.
  constexpr bool in_between() const { return !ping_pong && ((n & (n - 1)) != 0 || m > 128); }
  /// TF32 has to pass such an operand through registers.
  constexpr bool reads_mn_major_a(Arithmetic arithmetic) const {
    return arithmetic == Arithmetic::Tf32 ? !ping_pong : arithmetic != Arithmetic::Tf32x3;
  }
  /// Whether a cluster can split its K.
  constexpr bool splits_k_in_cluster() const {
    return consumer_rows() == 64 && m <= 128 && n <= 128;
  }
};

inline constexpr std::array kWgmmaTiles = {
    WgmmaTile{128, 256, 2, false, 2}, WgmmaTile{128, 192, 2, true, 1},
    WgmmaTile{128, 128, 2, true, 2},  WgmmaTile{128, 128, 2, false, 2},
    WgmmaTile{128, 64, 2, false, 1},  WgmmaTile{128, 32, 2, false, 1},
    WgmmaTile{128, 16, 2, false, 1},  WgmmaTile{64, 128, 1, false, 2},
    WgmmaTile{64, 64, 1, false, 1},   WgmmaTile{256, 192, 2, false, 2},
    WgmmaTile{128, 224, 2, false, 2}, WgmmaTile{128, 160, 2, false, 1},
    WgmmaTile{128, 96, 2, false, 2},  WgmmaTile{64, 160, 1, false, 2},
    WgmmaTile{64, 96, 1, false, 2},   WgmmaTile{192, 192, 3, false, 1},
    WgmmaTile{192, 160, 3, false, 1}, WgmmaTile{192, 128, 3, false, 1},
    WgmmaTile{256, 160, 2, false, 2},
};

/// A tile of Hopper's non-persistent kernel. Its two warpgroups have 64 rows each, or half of the
/// columns.
struct NonPersistentTile {
  int m;
  int n;
  int stages;    ///< at most
  int resident;  ///< CTAs that an SM has registers for

  static constexpr int kThreads = 256;
  static constexpr int kLineBytes = kSwizzleBytes + 16;  ///< a row's k-block, with its overhang
  static constexpr int kSharedByTwo = 113 << 10;         ///< the most for each of two CTAs on an SM

  constexpr int group_cols() const { return m == 64 ? n / 2 : n; }
  /// TF32 has a tile beside its stages, and must still leave room for a second CTA.
  constexpr int stages_for(Arithmetic arithmetic) const {
    const int fitting = (kSharedByTwo / (m + n) - kSwizzleBytes) / kLineBytes;
    return arithmetic == Arithmetic::Tf32 ? std::min(stages, fitting) : stages;
  }
};

inline constexpr std::array kNonPersistentTiles = {
    NonPersistentTile{64, 32, 6, 3},  NonPersistentTile{64, 64, 5, 2},
    NonPersistentTile{64, 128, 4, 2}, NonPersistentTile{128, 32, 4, 2},
    NonPersistentTile{128, 64, 4, 2}, NonPersistentTile{128, 128, 3, 2},
};

/// What one warp of the direct tensor-core kernel multiplies.
struct DirectMmaTile {
  static constexpr int kSide = 32;
  static constexpr int kBlockK = 16;
  static constexpr int kResidentWarps = 20;

  /// How many k-blocks the tile takes at once. A result that fits in a half or a quarter of its
  /// side is summed in that many parts, which lie along its diagonal.
  static constexpr int folds(std::int64_t m, std::int64_t n, std::int64_t k) {
    int count = 1;
    while (count < 4 && 2 * count * m <= kSide && 2 * count * n <= kSide && count * kBlockK < k) {
      count *= 2;
    }
    return count;
  }
};

struct MmaTile {
  int m;
  int n;
  int warps_m;
  int warps_n;

  static constexpr int kMaxStages = 5;

  constexpr int warp_rows() const { return m / warps_m; }
  constexpr int warp_cols() const { return n / warps_n; }
  constexpr int threads() const { return 32 * warps_m * warps_n; }
  constexpr int stage_bytes() const { return (m + n) * kSwizzleBytes; }
  constexpr bool fits(Arithmetic arithmetic) const {
    // Float64's sums take twice the registers, and its MMAs so long that small tiles keep up.
    if (arithmetic == Arithmetic::Fp64) return warp_rows() <= 32;
    return m + n > 128 && (arithmetic != Arithmetic::Tf32x3 || warp_rows() <= 32);
  }
  /// CTAs that an SM has registers for, in float64.
  constexpr int resident_in_fp64() const {
    return std::clamp(16384 / (m * n), 1, m * n > 1024 ? 3 : 6);
  }
};

inline constexpr std::array kMmaTiles = {
    MmaTile{128, 256, 2, 4}, MmaTile{128, 128, 4, 2}, MmaTile{64, 128, 2, 2},
    MmaTile{128, 32, 4, 1},  MmaTile{64, 64, 2, 2},   MmaTile{32, 32, 2, 2},
};

}  // namespace tilewright
