// The loader for TF32, which wgmma reads only along k, and does not round.
#pragma once

#include "device/ptx/cp_async.cuh"
#include "device/ptx/opaque.cuh"
#include "device/ptx/shared.cuh"
#include "gemm/cuda/sm90/nonpersistent/operand.cuh"
#include "gemm/cuda/tf32_rounding.cuh"

namespace tilewright::gpu::sm90::nonpersistent {

/// One thread's share of loading a side of kRows rows, in panels of 32 rows by 32 k.
///
/// A panel's 32 lines land in a stage as they lay, late by a shift of up to 12 bytes. Warp w has
/// lines w, w + 8, w + 16 and w + 24, which all have the same shift. `realign` then rounds them
/// into the one swizzled K-major tile. Any order of k will do if a and b share it: chunk c of a
/// tile's row gets k = c, c + 8, c + 16 and c + 24, and so in either major a lane fills a whole
/// chunk.
template <int kRows>
class Tf32Loader {
 public:
  /// `place` is the side's in the tile.
  TW_DEVICE Tf32Loader(const Operand& operand, const Window& window, std::uint32_t shared,
                       int place)
      : operand_(operand), along_k_(operand.major == Major::K) {
    const int warp = static_cast<int>(threadIdx.x / 32), lane = static_cast<int>(threadIdx.x % 32);
    const int line = warp + lane / 8 * 8;
    source_ = window.matrix + wide(line, operand.pitch);
    const int shift = static_cast<int>(reinterpret_cast<std::uintptr_t>(source_) % 16);
    source_ +=
        wide(window.first_row, operand.row_step) + wide(window.first_block, operand.block_step);
    source_ += 16 * chunk() - shift;

    const int rows = min(operand.rows - window.first_row, kRows);
    lines_left_ = (along_k_ ? rows : window.k) - line;
    bytes_left_ = 4 * (along_k_ ? window.k : rows) + shift - 16 * chunk();
    panels_ = along_k_ ? (lines_left_ + kSide - 1) / kSide
                       : (bytes_left_ + kSwizzleBytes - 1) / kSwizzleBytes;
    fetches_overhang_ =
        shift > 0 &&
        overhang_panel() < (along_k_ ? panels_ : (4 * rows + shift - 1) / kSwizzleBytes);

    const std::uint32_t lines = shared + operand.aside + (warp / 2 * 8 + warp % 2) * kLineBytes;
    landing_ = lines + lane / 8 * kLineStep + 16 * chunk();
    values_ = lines + shift + (along_k_ ? lane / 8 * kLineStep + 4 * chunk() : 4 * lane);
    in_tile_ = shared + place +
               (along_k_ ? ptx::swizzle(line, 16 * chunk()) : ptx::swizzle(lane, 16 * warp));
    // Opaque, or the compiler would work them out again for every block.
    ptx::hide(values_, in_tile_);
  }

  TW_DEVICE void load_interior(int stage) {
    load_next(stage, [&](std::uint32_t to, const std::byte* from, int panel, int) {
      ptx::copy_whole_async<16>(to, from, panel < panels_);
    });
  }

  /// What is outside the operand arrives as zeros.
  TW_DEVICE void load_ragged(int stage) {
    std::uint32_t tail = 0;  // where the operand's tail is due, plus how many of its bytes
    load_next(stage, [&](std::uint32_t to, const std::byte* from, int panel, int ahead) {
      const int wanted = bytes_left_ - ahead - (along_k_ ? 0 : panel * kSwizzleBytes);
      const int bytes = lines_left_ > (along_k_ ? panel * kSide : 0) ? max(0, min(wanted, 16)) : 0;
      const bool is_tail = from == operand_.tail;
      if (!is_tail) ptx::copy_async(to, from, bytes);
      tail = is_tail ? to + bytes : tail;
    });
    if (tail == 0) return;
    // A copy of 16 bytes would read no further, but compute-sanitizer charges it with them all.
#pragma unroll 1
    for (unsigned at = 0; at < 16; at += 4)
      ptx::copy_whole_async<4>(tail - tail % 16 + at, operand_.tail + at, at < tail % 16);
  }

  /// Once the warp's copies have landed, and the tile is free.
  TW_DEVICE void realign(int stage) const {
    const int step = along_k_ ? 8 * 4 : kLineStep;
    uint4 chunks[kPanels];
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const auto value = [&](int i) {
        const std::uint32_t address = values_ + stage + i * step + panel * kPanelBytes;
        return plus_half_ulp(*static_cast<const std::uint32_t*>(__cvta_shared_to_generic(address)));
      };
      chunks[panel] = {value(0), value(1), value(2), value(3)};
    }
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      ptx::store_shared(in_tile_ + panel * kSide * kSwizzleBytes, chunks[panel]);
  }

 private:
  static constexpr int kSide = kSwizzleBytes / 4, kPanels = kRows / kSide;
  static constexpr int kLineBytes = NonPersistentTile::kLineBytes, kPanelBytes = kSide * kLineBytes;
  static constexpr int kLineStep = 2 * kLineBytes;  ///< puts a warp's lines eight banks apart

  static TW_DEVICE int chunk() { return static_cast<int>(threadIdx.x % 8); }

  // Counted from a line's last lane, so that no lane has two copies from one address.
  static TW_DEVICE int overhang_panel() { return 7 - chunk(); }

  // Calls `copy(to, from, panel, ahead)` for the next k-block, where `ahead` is the bytes past this
  // thread's chunk.
  template <class Copy>
  TW_DEVICE void load_next(int stage, Copy&& copy) {
    const auto place = [&](int panel, int ahead) {
      copy(landing_ + stage + panel * kPanelBytes + ahead,
           source_ + ahead + wide(panel * kSide, operand_.row_step), panel, ahead);
    };
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) place(panel, 0);
    if (fetches_overhang_) place(overhang_panel(), kSwizzleBytes - 16 * chunk());
    source_ += operand_.block_step;
    if (along_k_) {
      bytes_left_ -= kSwizzleBytes;
    } else {
      lines_left_ -= kSide;
    }
  }

  const Operand& operand_;
  const std::byte* source_;
  bool along_k_;
  bool fetches_overhang_;
  int panels_;      ///< in which its chunk has anything
  int lines_left_;  ///< from this thread's on
  int bytes_left_;  ///< from its chunk on
  std::uint32_t landing_, values_, in_tile_;
};

}  // namespace tilewright::gpu::sm90::nonpersistent
