// The loader for 16-bit values, which wgmma reads in either major.
#pragma once

#include "device/ptx/cp_async.cuh"
#include "device/ptx/opaque.cuh"
#include "device/ptx/shared.cuh"
#include "gemm/cuda/dispatch.cuh"
#include "gemm/cuda/sm90/nonpersistent/operand.cuh"

namespace tilewright::gpu::sm90::nonpersistent {

/// One thread's share of copying a panel of kRows rows into swizzled shared memory, a k-block at a
/// time.
///
/// cp.async moves aligned chunks of 16 bytes. So a 128-byte row lands as it lay, late by a shift of
/// up to 14 bytes, and its overhang is put aside until `realign` moves it all into place. Each of
/// the eight warps has every eighth such row, and those all have the same shift.
template <int kRows>
class PanelLoader {
 public:
  /// `place` and `overhang` are the panel's addresses in stage 0.
  TW_DEVICE PanelLoader(const Operand& operand, const Window& window, std::uint32_t place,
                        std::uint32_t overhang)
      : operand_(operand), along_k_(operand.major == Major::K) {
    const unsigned chunks = along_k_ ? 8 : kRows / 8;
    const int chunk = static_cast<int>(threadIdx.x & (chunks - 1));
    const int smem_row = first_smem_row();
    source_ = window.matrix + wide(smem_row, operand.pitch);
    shift_ = static_cast<int>(reinterpret_cast<std::uintptr_t>(source_) % 16);
    source_ +=
        wide(window.first_row, operand.row_step) + wide(window.first_block, operand.block_step);
    source_ += 16 * chunk - shift_;

    const int rows = min(operand.rows - window.first_row, kRows);
    smem_rows_left_ = (along_k_ ? rows : rows > 0 ? window.k : 0) - smem_row;
    bytes_left_ = 2 * (along_k_ ? window.k : rows) + shift_ - 16 * chunk;
    own_ = place + ptx::swizzle(smem_row, 16 * chunk);

    // A row's last thread needs its overhang, and so fetches it.
    is_last_ = chunk + 1 == static_cast<int>(chunks);
    next_ = is_last_ ? overhang + 16 * smem_row : place + ptx::swizzle(smem_row, 16 * chunk + 16);
    // Opaque, or the compiler would work them out again for every block.
    ptx::hide(own_, next_);
  }

  TW_DEVICE void load_interior(int stage) {
    load_next(stage, [&](std::uint32_t to, const std::byte* from, bool exists, int bytes) {
      ptx::copy_whole_async<16>(to, from, exists && bytes > 0);
    });
  }

  /// What is past the end of a row arrives as zeros. The operand's tail is only noted in `tail`.
  TW_DEVICE void load_ragged(int stage, std::uint32_t& tail) {
    load_next(stage, [&](std::uint32_t to, const std::byte* from, bool exists, int bytes) {
      bytes = max(0, min(bytes, 16));
      const bool is_tail = from == operand_.tail;
      if (exists && !is_tail) ptx::copy_async(to, from, bytes);
      if (exists && is_tail) tail = to + bytes;
    });
  }

  /// For a whole warp, once its copies have landed. The block's first `k_left` columns exist.
  TW_DEVICE void realign(int stage, int k_left) const {
    const auto own = [&](int pass) {
      return own_ + stage + pass * kSmemRowsPerPass * kSwizzleBytes;
    };
    if (shift_ > 0) {
      uint4 low[kPasses], high[kPasses];
      __syncwarp();
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        low[pass] = ptx::load_shared(own(pass));
        high[pass] = ptx::load_shared(next_ + stage +
                                      pass * kSmemRowsPerPass * (is_last_ ? 16 : kSwizzleBytes));
      }
      __syncwarp();
      const auto store = [&]<int kWords>(Constant<kWords>) {
#pragma unroll
        for (int pass = 0; pass < kPasses; ++pass) {
          ptx::store_shared(own(pass), shifted<kWords>(low[pass], high[pass]));
        }
      };
      if (shift_ < 8) {
        shift_ < 4 ? store(Constant<0>{}) : store(Constant<1>{});
      } else {
        shift_ < 12 ? store(Constant<2>{}) : store(Constant<3>{});
      }
    }
    // Rows past the edge may keep stale values, as their sums are never stored. Columns may not.
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (!along_k_ && first_smem_row() + pass * kSmemRowsPerPass >= k_left)
        ptx::store_shared(own(pass), {});
    }
  }

 private:
  static constexpr int kSmemRowsPerPass = NonPersistentTile::kThreads / 8,
                       kPasses = kRows / kSmemRowsPerPass;

  // Calls `copy(to, from, whether the row exists, its bytes from there on)` for the next k-block.
  template <class Copy>
  TW_DEVICE void load_next(int stage, Copy&& copy) {
    const auto each_pass = [&](std::uint32_t first, int pass_bytes, int ahead) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        copy(first + stage + pass * pass_bytes,
             source_ + ahead + wide(pass * kSmemRowsPerPass, operand_.pitch),
             pass * kSmemRowsPerPass < smem_rows_left_, bytes_left_ - ahead);
      }
    };
    each_pass(own_, kSmemRowsPerPass * kSwizzleBytes, 0);
    if (is_last_ && shift_ > 0) each_pass(next_, kSmemRowsPerPass * 16, 16);
    source_ += operand_.block_step;
    if (along_k_) {
      bytes_left_ -= kSwizzleBytes;
    } else {
      smem_rows_left_ -= kSwizzleElements;
    }
  }

  TW_DEVICE int first_smem_row() const {
    const unsigned lane = threadIdx.x % 32;
    return static_cast<int>(threadIdx.x / 32 + 8 * (along_k_ ? lane / 8 : lane / (kRows / 8)));
  }

  template <int kWords>
  TW_DEVICE uint4 shifted(uint4 low, uint4 high) const {
    const std::uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    const auto word = [&](int i) {
      return __funnelshift_r(words[kWords + i], words[kWords + i + 1], 8 * shift_);
    };
    return {word(0), word(1), word(2), word(3)};
  }

  const Operand& operand_;
  const std::byte* source_;
  bool along_k_;
  bool is_last_;
  int shift_;
  int smem_rows_left_;        ///< from this thread's first on
  int bytes_left_;            ///< from its chunk on
  std::uint32_t own_, next_;  ///< the addresses of that chunk and the one after it
};

/// One side of a tile: a panel, or two of 64 rows.
template <int kRows>
class SideLoader {
 public:
  /// `place` is the side's in a stage.
  TW_DEVICE SideLoader(const Operand& operand, const Window& window, std::uint32_t stages,
                       int place)
      : operand_(operand),
        upper_(operand, window, stages + place, stages + operand.aside),
        lower_(
            operand, {window.matrix, window.first_row + kPanelRows, window.first_block, window.k},
            stages + place + kPanelRows * kSwizzleBytes, stages + operand.aside + kPanelRows * 16) {
  }

  TW_DEVICE void load_interior(int stage) {
    upper_.load_interior(stage);
    if constexpr (kRows > kPanelRows) lower_.load_interior(stage);
  }

  TW_DEVICE void load_ragged(int stage) {
    upper_.load_ragged(stage, tail_);
    if constexpr (kRows > kPanelRows) lower_.load_ragged(stage, tail_);
  }

  /// Copies the operand's last few bytes, if `load_ragged` has reached them. cp.async would read no
  /// further either, but compute-sanitizer charges it with the whole chunk.
  TW_DEVICE void load_tail() {
    if (tail_ == 0) return;
    const auto* values = reinterpret_cast<const std::uint16_t*>(operand_.tail);
    const auto value = [&](unsigned i) -> std::uint32_t {
      return 2 * i < tail_ % 16 ? values[i] : 0;
    };
    const auto word = [&](unsigned i) { return value(2 * i) | value(2 * i + 1) << 16; };
    ptx::store_shared(tail_ - tail_ % 16, {word(0), word(1), word(2), value(6)});
    tail_ = 0;
  }

  TW_DEVICE void realign(int stage, int k_left) const {
    upper_.realign(stage, k_left);
    if constexpr (kRows > kPanelRows) lower_.realign(stage, k_left);
  }

 private:
  static constexpr int kPanelRows = std::min(kRows, int{kSwizzleElements});

  const Operand& operand_;
  PanelLoader<kPanelRows> upper_, lower_;
  std::uint32_t tail_ = 0;  ///< where the tail is due, plus how many of its bytes
};

}  // namespace tilewright::gpu::sm90::nonpersistent
