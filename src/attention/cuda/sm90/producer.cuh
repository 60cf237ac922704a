// The producers: a warp each for the queries, the keys and the values. All three walk the schedule.
#pragma once

#include "attention/cuda/sm90/layout.cuh"

namespace tilewright::gpu::sm90::flash {

template <class T, class Shared>
class Producer {
 public:
  TW_DEVICE explicit Producer(const Params& params) : params_(params), problem_(params.problem) {}

  TW_DEVICE void load_queries() {
    for_each_tile([&](const Tile& tile) {
      const int row = tile.sequence.first_row + tile.first_query;
      const Work work{attn::row_at<T>(problem_.out, tile.sequence.index, tile.head, row), tile.rows,
                      sink_logit<T>(problem_, tile.head),
                      key_end_of(problem_, tile.sequence, tile.first_query) - tile.latest * kKeys,
                      tile.latest - tile.earliest + 1};
      const auto ring = Shared::queries();
      ring.wait_empty(count_);
      if (ptx::elect_one()) {
        Shared::work(count_) = work;
        ring.full(count_).arrive_expecting(Shared::kQueryBytes);
#pragma unroll
        for (int i = 0; i < Shared::kConsumers; ++i) {
          load_boxes(ring.stage(count_) + i * kBoxRowBytes, kBoxBytes, params_.q,
                     origin(problem_.q, tile.sequence.index, tile.head, row + i * kBox),
                     ring.full(count_), true);
        }
      }
      ++count_;
    });
    Shared::queries().wait_empty(count_);
    if (ptx::elect_one()) {
      Shared::work(count_).key_tiles = 0;
      Shared::queries().full(count_).arrive();
    }
  }

  template <bool kAreValues>
  TW_DEVICE void load_keys() {
    const auto ring = kAreValues ? Shared::values() : Shared::keys();
    const Matrix& matrix = kAreValues ? problem_.v : problem_.k;
    unsigned cleared = 0;
    for_each_tile([&](const Tile& tile) {
      const attn::Sequence& sequence = tile.sequence;
      const int kv_head = tile.head / problem_.group();
      // TMA gives zeros past the tensor's end, but not past a shorter sequence's.
      const bool ends_early =
          problem_.page_table != nullptr || sequence.first_key + sequence.keys < problem_.most_keys;
#pragma unroll 1
      for (int first = tile.latest * kKeys; first >= tile.earliest * kKeys;
           first -= kKeys, ++count_) {
        int outer[kKeys / kBox];
#pragma unroll
        for (int i = 0; i < kKeys / kBox; ++i) {
          outer[i] = problem_.outer_of(sequence, max(min(first + i * kBox, sequence.keys - 1), 0));
        }
        const bool clears = kAreValues && ends_early && first + kKeys > sequence.keys;
        const ptx::Barrier barrier = clears ? Shared::landed() : ring.full(count_);
        ring.wait_empty(count_);
        if (ptx::elect_one()) {
          barrier.arrive_expecting(Shared::kKeyBytes);
#pragma unroll
          for (int i = 0; i < kKeys / kBox; ++i) {
            load_boxes(
                ring.stage(count_) + i * (kAreValues ? kBoxRowBytes : kBoxBytes),
                kAreValues ? kBoxBytes : kKeys * kLineBytes, kAreValues ? params_.v : params_.k,
                origin(matrix, outer[i], kv_head, problem_.row_of(sequence, first + i * kBox)),
                barrier, false);
          }
        }
        if (!clears) continue;
        barrier.wait(cleared++ % 2);
        clear_values(ring.stage(count_), sequence.keys - first);
        if (ptx::elect_one()) ring.full(count_).arrive();
      }
    });
  }

 private:
  static constexpr int kKeys = Shared::kKeys, kBoxRowBytes = Shared::kColumnBoxes * kBoxBytes;

  struct Tile {
    attn::Sequence sequence;
    int head;
    int first_query;
    int rows;
    int earliest, latest;  ///< tiles of keys. There is one even if no query sees a key.
  };

  template <class Body>
  TW_DEVICE void for_each_tile(const Body& body) const {
#pragma unroll 1
    for (int wave = 0; Schedule::item_in(wave) < params_.schedule.items(); ++wave) {
      const Schedule::Place place = params_.schedule.place_of(Schedule::item_in(wave));
      const attn::Sequence sequence = problem_.sequence(place.head / problem_.heads);
      const int first = place.tile * Shared::kQueries;
      const int rows = min(sequence.queries - first, Shared::kQueries);
      if (rows <= 0) continue;
      body(Tile{sequence, place.head % problem_.heads, first, rows,
                problem_.visible(sequence, first).begin / kKeys,
                max(problem_.visible(sequence, first + rows - 1).end - 1, 0) / kKeys});
    }
  }

  // In a map, an axis that is broadcast has one element.
  TW_DEVICE static ptx::BoxOrigin origin(const Matrix& matrix, int outer, int head, int row) {
    return {0, row, matrix.inner_stride != 0 ? head : 0, matrix.outer_stride != 0 ? outer : 0};
  }

  // All the columns of 64 rows.
  TW_DEVICE static void load_boxes(std::uint32_t to, int step, const CUtensorMap& map,
                                   ptx::BoxOrigin at, ptx::Barrier barrier, bool read_once) {
#pragma unroll
    for (int i = 0; i < Shared::kColumnBoxes; ++i, at.along += kBox) {
      ptx::load_box(to + i * step, map, at, barrier, ptx::box_policy(read_once));
    }
  }

  // Rows past the sequence's end may hold NaN, which a weight of 0 would not hide.
  TW_DEVICE static void clear_values(std::uint32_t stage, int first_row) {
#pragma unroll 1
    for (int row = first_row + lane_index() / 8; row < kKeys; row += 4) {
      const std::uint32_t line = stage + row / kBox * kBoxRowBytes + row % kBox * kLineBytes;
#pragma unroll
      for (int i = 0; i < Shared::kColumnBoxes; ++i) {
        ptx::store_shared(line + i * kBoxBytes + lane_index() % 8 * kVectorBytes, {});
      }
    }
    ptx::fence_async_proxy();
    __syncwarp();
  }

  const Params& params_;
  const attn::Problem& problem_;
  unsigned count_ = 0;  // of the stages that it has filled
};

}  // namespace tilewright::gpu::sm90::flash
