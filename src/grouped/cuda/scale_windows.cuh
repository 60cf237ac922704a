// The scales and zero points of MXFP4, FP8 and INT4 in a stage, after the codes of a warpgroup's
// rows. A k-block has only a few bytes of them, and their rows start anywhere: with K = 2880, MXFP4
// has rows of 90 bytes. So a stage gets the aligned words around those bytes, and the reader skips
// what comes before them.
#pragma once

#include "formats/int4/cuda/decoder.cuh"
#include "grouped/cuda/weight_loader.cuh"

namespace tilewright::gpu::grouped {

/// kWords words for each row, from byte kAt on, of the matrix kMatrix of the Scales.
template <class Stored, Matrix Scales::* kMatrix, int kBlockK, int kWords, int kAt>
class Window {
  static constexpr unsigned kSize = sizeof(Stored), kRowBytes = 4 * kWords;

  static TW_DEVICE const Stored* row_of(const Scales& scales, int matrix, int row) {
    return element_at<const Stored>(scales.*kMatrix, {matrix, 0, row >> scales.log_rows, 0});
  }
  static TW_DEVICE unsigned skew_of(const Stored* row) {
    return kSize == 4 ? 0 : reinterpret_cast<std::uintptr_t>(row) % 4;
  }
  static TW_DEVICE unsigned first_byte(unsigned block, unsigned log_cols) {
    return (block * kBlockK >> log_cols) * kSize;
  }

 public:
  static constexpr int kEnd = kAt + GroupedGeometry::kRows * kRowBytes;

  /// Neighbouring lanes copy one row. A lane's rows lie a multiple of 4 apart, so have one skew.
  class AlignedLoader {
   public:
    TW_DEVICE explicit AlignedLoader(const TileSource& source) {
      const RowHalf half(source);
      const Scales& scales = half.of_up ? source.product.up : source.product.b;
      log_cols_ = scales.log_cols;
      const int row = has_one_word() ? half.lane : half.lane / kWords;
      const int word = has_one_word() ? 0 : half.lane % kWords;
      const Stored* first =
          row_of(scales, source.tile.matrix, half.first_row + row * half.row_step);
      skew_ = skew_of(first);
      source_ = reinterpret_cast<const std::byte*>(first) - skew_ + 4 * word;
      bytes_ = static_cast<int>(scales.per_row(source.k()) * kSize + skew_) - 4 * word;
      // A block of many rows holds all of a warpgroup's.
      const auto pitch = static_cast<unsigned>((scales.*kMatrix).row_stride * kSize);
      pitch_ = scales.log_rows > 0 ? 0 : pitch * half.row_step;
      offset_ = kAt + half.stage_row(row) * kRowBytes + 4 * word;
      rows_left_ = (scales.*kMatrix).data != nullptr ? half.rows_left - row : 0;
    }

    TW_DEVICE void load(std::byte* rows, unsigned block) const {
      if (rows_left_ <= 0) return;
      const int first = (skew_ + first_byte(block, log_cols_)) & ~3U;
      const int bytes = max(0, min(bytes_ - first, 4));
      const std::byte* source = source_ + first;
      const auto copy_every = [&](int step) {
#pragma unroll
        for (int row = 0; row < kHalfRows; row += step) {
          if (row >= rows_left_) continue;
          ptx::copy_small_async<4>(ptx::shared_address(rows) + offset_ + row * kRowBytes,
                                   ptx::advanced(source, row, pitch_), bytes);
        }
      };
      has_one_word() ? copy_every(16) : copy_every(16 / kWords);
    }

   private:
    /// INT4 has room for its shortest blocks, but most often a k-block lies under one scale.
    TW_DEVICE bool has_one_word() const { return kWords > 2 && kBlockK >> log_cols_ <= 1; }

    const std::byte* source_;
    unsigned skew_, pitch_, log_cols_;
    int bytes_;  ///< from `source_` to the end of the row
    int offset_;
    int rows_left_;
  };

  /// Any strides, into the same places.
  struct GeneralLoader {
    const TileSource& source;

    TW_DEVICE void load(std::byte* rows, unsigned block) const {
      const RowHalf half(source);
      const Scales& scales = half.of_up ? source.product.up : source.product.b;
      if ((scales.*kMatrix).data == nullptr) return;
      const int count = static_cast<int>(scales.per_row(source.k()));
      const int first = static_cast<int>(first_byte(block, scales.log_cols) / kSize);
#pragma unroll 1
      for (int row = half.lane; row < min(kHalfRows, half.rows_left); row += 16) {
        const Stored* from =
            row_of(scales, source.tile.matrix, half.first_row + row * half.row_step);
        auto* to = reinterpret_cast<Stored*>(rows + kAt + half.stage_row(row) * kRowBytes +
                                             (skew_of(from) + first * kSize) % 4);
#pragma unroll 1
        for (int i = 0; i < max(kBlockK >> scales.log_cols, 1); ++i) {
          to[i] = first + i < count ? from[(first + i) * (scales.*kMatrix).col_stride] : Stored{};
        }
      }
    }
  };

  /// For a consumer lane, whose values of a k-block start at `first_k`.
  class Reader {
   public:
    TW_DEVICE Reader(const WarpRows& rows, unsigned lane, unsigned first_k, unsigned log_cols) {
      offset_ = kAt + rows.stage_row(lane) * kRowBytes + (first_k >> log_cols) * kSize;
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const Scales& scales = h == 1 && rows.product.gemm.gated ? rows.product.up : rows.product.b;
        skews_ |= skew_of(row_of(scales, rows.tile.matrix, rows.matrix_row(lane, h))) << 16 * h;
      }
    }

    /// The one `later` places after its first.
    TW_DEVICE Stored read(const std::byte* rows, int half, unsigned block, unsigned log_cols,
                          unsigned later) const {
      const unsigned skew = ((skews_ >> 16 * half) + first_byte(block, log_cols)) % 4;
      return reinterpret_cast<const Stored*>(rows + offset_ + half * kHalfRows * kRowBytes +
                                             skew)[later];
    }

   private:
    unsigned offset_;
    unsigned skews_ = 0;  ///< in one register
  };
};

template <class Decoder>
inline constexpr bool kReadsZeroPoints =
    info_of(Decoder::kFormat).has_zero_points && !std::is_same_v<Decoder, PlainInt4Decoder>;

template <class Decoder, int kAtoms>
class ScaleWindows {
  using Stored = typename Decoder::Stored;
  static constexpr FormatInfo kInfo = info_of(Decoder::kFormat);
  static constexpr bool kIsPlain = std::is_same_v<Decoder, PlainInt4Decoder>;
  static constexpr bool kZeroPoints = kReadsZeroPoints<Decoder>;
  static constexpr int kBlockK = 64 * kAtoms;
  static constexpr int kShortest = kIsPlain
                                       ? PlainInt4Decoder::kShortestBlock
                                       : GroupedGeometry::shortest_block(Decoder::kFormat, kAtoms);

  /// The words that a k-block's values of `size` bytes can touch, as a power of two.
  static constexpr int words_for(int size) {
    return std::bit_ceil<unsigned>(ceil_div(ceil_div(kBlockK, kShortest) * size + 4 - size, 4));
  }

  static constexpr int kAt = GroupedGeometry::kRows * kBlockK * kInfo.bits / 8;
  using Factors = Window<Stored, &Scales::blocks, kBlockK, words_for(sizeof(Stored)), kAt>;
  using Zeros = Window<std::uint8_t, &Scales::zero_points, kBlockK, words_for(1), Factors::kEnd>;
  static_assert((kZeroPoints ? Zeros::kEnd : Factors::kEnd) - kAt <=
                GroupedGeometry::kRows * GroupedGeometry::scale_bytes(Decoder::kFormat, kAtoms));

  template <class First, class Second>
  using Loaders = std::conditional_t<kZeroPoints, Both<First, Second>, First>;

 public:
  static constexpr int kChunksPerScale = kShortest * kInfo.bits / 128;

  using AlignedLoader = Loaders<typename Factors::AlignedLoader, typename Zeros::AlignedLoader>;
  using GeneralLoader = Loaders<typename Factors::GeneralLoader, typename Zeros::GeneralLoader>;

  /// A scale that is simple only if all are in a lane's share of a warpgroup's: their "or".
  static TW_DEVICE unsigned gather_bits(const std::byte* rows) {
    if (sizeof(Stored) > 1 && !kIsPlain) return 0;
    constexpr int kWords = std::min((Factors::kEnd - kAt) / 128, 4);
    unsigned bits = 0;
#pragma unroll
    for (int at = kAt; at < Factors::kEnd; at += 128 * kWords) {
      const auto words = reinterpret_cast<const Packed<unsigned, kWords>*>(rows + at)[lane_index()];
#pragma unroll
      for (int i = 0; i < kWords; ++i)
        bits |= kIsPlain ? PlainInt4Decoder::marked(words[i]) : words[i];
    }
    bits |= bits >> 16;
    return kIsPlain ? bits & 0x8000 : bits | bits >> 8;
  }

  /// As that of ScaleRows.
  class Reader {
   public:
    TW_DEVICE Reader(const WarpRows& rows, unsigned lane, unsigned first_chunk)
        : scheme_(rows.scheme),
          factors_(rows, lane, 32 * first_chunk, log_cols()),
          zeros_(rows, lane, 32 * first_chunk, log_cols()) {}

    TW_DEVICE void read(typename Decoder::Scale (&scales)[2], const std::byte* rows, unsigned block,
                        unsigned chunk) const {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const Stored stored = factors_.read(rows, h, block, log_cols(), chunk / kChunksPerScale);
        scales[h] = Decoder::scale(stored);
        if constexpr (kZeroPoints) {
          if (!scheme_.has_zero_points()) continue;
          scales[h] = Decoder::scale(stored, zeros_.read(rows, h, block, log_cols(), 0));
        }
      }
    }

   private:
    TW_DEVICE unsigned log_cols() const {
      constexpr bool kFixed = kInfo.block_shape_count == 1;
      constexpr unsigned kLog = std::countr_zero<unsigned>(kShortest);
      return kFixed ? kLog : scheme_.log_cols;
    }

    const Scales& scheme_;
    typename Factors::Reader factors_;
    typename Zeros::Reader zeros_;
  };
};

}  // namespace tilewright::gpu::grouped
