// NVFP4's block scales in a stage: 16 bytes for each row, after the codes of a warpgroup's rows.
#pragma once

#include "grouped/cuda/weight_loader.cuh"

namespace tilewright::gpu::grouped {

/// A k-block has kWords words of scales. Only copies of 16 bytes bypass L1, so where that is two
/// k-blocks, an odd one takes the second half.
template <class Decoder, int kWords>
class ScaleRows {
  static constexpr int kAt = GroupedGeometry::kRows * kWords * 32;
  static constexpr int kRowBytes = 16;

 public:
  static constexpr int kChunksPerScale = 1;

  /// A lane copies two rows, unless they lie in words: neighbouring lanes then share a row, since
  /// L1 takes a cycle for each line that a copy touches.
  class AlignedLoader {
   public:
    TW_DEVICE explicit AlignedLoader(const TileSource& source)
        : AlignedLoader(source, RowHalf(source)) {
      if (whole_ || scales_.swizzled) return;
      const RowHalf half(source);
      const int row = half.lane / kWords, word = half.lane % kWords;
      rows_[0] = element_at<const std::uint8_t>(
          scales_.blocks, {source.tile.matrix, 0, half.first_row + row * half.row_step, 4 * word});
      word_step_ = static_cast<int>(scales_.blocks.row_stride) * half.row_step;
      offset_ = kAt + half.stage_row(row) * kRowBytes + 4 * word;
      length_ -= 4 * word;
      rows_left_ = max(half.rows_left - row, 0);
    }

    TW_DEVICE void load(std::byte* rows, unsigned block) const {
      const std::uint32_t offset = ptx::shared_address(rows) + offset_;
      if (whole_) {
        const int first = kWords * block / 4 * 16;
        ptx::copy_whole_async<16>(offset, rows_[0] + first, first < length_);
        ptx::copy_whole_async<16>(offset + kSecond, rows_[1] + first, first < length_);
        return;
      }
      if (rows_left_ != kSwizzled) return load_words(offset, block);
#pragma unroll
      for (int i = 0; i < 2 * kWords; ++i) {
        const unsigned word = kWords * block + i / 2;
        ptx::copy_whole_async<4>(offset + i % 2 * kSecond + kWords * block % 4 * 4 + i / 2 * 4,
                                 ptx::advanced(rows_[i % 2], word, word_step_), 4 * word < length_);
      }
    }

    TW_DEVICE void load_elements(std::byte* rows, unsigned block) const {
      const std::int64_t stride = scales_.swizzled ? 1 : scales_.blocks.col_stride;
#pragma unroll 1
      for (int word = kWords * block; word < kWords * (block + 1); ++word) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          *reinterpret_cast<Packed<std::uint8_t, 4>*>(rows + offset_ + i * kSecond + word % 4 * 4) =
              read_elements<4>(rows_[i] + word * stride * word_step_, stride, length_ - 4 * word);
        }
      }
    }

   private:
    static constexpr int kSecond = 16 * kRowBytes;
    static constexpr int kSwizzledWord = swizzled_scale_offset(0, 4, 0);

    static constexpr int kSwizzled = -1;

    TW_DEVICE void load_words(std::uint32_t offset, unsigned block) const {
      const int first = 4 * kWords * block;
#pragma unroll
      for (int row = 0; row < kHalfRows; row += 16 / kWords) {
        if (row >= rows_left_) continue;
        ptx::copy_whole_async<4>(offset + row * kRowBytes + first % 16,
                                 ptx::advanced(rows_[0] + first, row, word_step_), first < length_);
      }
    }

   public:
    /// With two rows for each lane.
    TW_DEVICE AlignedLoader(const TileSource& source, RowHalf half)
        : scales_(half.of_up ? source.product.up : source.product.b),
          offset_(kAt + half.stage_row(half.lane) * kRowBytes),
          length_(source.k() / 16) {
      const auto* matrix =
          element_at<const std::uint8_t>(scales_.blocks, {source.tile.matrix, 0, 0, 0});
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const unsigned row =
            min(half.first_row + static_cast<int>(16 * i + half.lane) * half.row_step,
                static_cast<int>(source.gemm().n) - 1);
        rows_[i] = matrix + (scales_.swizzled ? swizzled_scale_offset(row, 0, length_ / 4)
                                              : row * scales_.blocks.row_stride);
      }
      word_step_ = scales_.swizzled ? kSwizzledWord : 4;
      whole_ = source.loads.scales == Access::Chunks;
    }

   private:
    const Scales& scales_;
    int offset_;
    int length_;
    const std::uint8_t* rows_[2];  ///< past the edge, the last one again
    int word_step_;                ///< or, where lanes share a row, the step from row to row
    int rows_left_ = kSwizzled;
    bool whole_;
  };

  struct GeneralLoader {
    const TileSource& source;

    TW_DEVICE void load(std::byte* rows, unsigned block) const {
      AlignedLoader(source, RowHalf(source)).load_elements(rows, block);
    }
  };

  /// For a consumer lane, whose chunks of a k-block start at `first_chunk`.
  class Reader {
   public:
    TW_DEVICE Reader(const WarpRows& rows, unsigned lane, unsigned first_chunk)
        : offset_(kAt + rows.stage_row(lane) * kRowBytes + 2 * first_chunk) {}

    /// Those of its two rows.
    TW_DEVICE void read(typename Decoder::Scale (&scales)[2], const std::byte* rows, unsigned block,
                        unsigned chunk) const {
      const std::byte* first = rows + offset_ + kWords * block % 4 * 4 + 2 * chunk;
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        scales[h] = Decoder::scale(
            *reinterpret_cast<const std::uint16_t*>(first + h * kHalfRows * kRowBytes));
      }
    }

   private:
    int offset_;
  };
};

}  // namespace tilewright::gpu::grouped
