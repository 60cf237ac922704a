#include "linalg/qr/cuda/qr.hpp"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "linalg/qr/cuda/sm90/kernels.hpp"

namespace tilewright::householder {
namespace {

template <class T>
#ifdef TILEWRIGHT_WITH_SM90
constexpr bool kCanPack = std::is_same_v<T, float>;
#else
constexpr bool kCanPack = false;
#endif

// The work on one slice of the batch.
template <class T>
class Slice {
 public:
  Slice(const Plan& plan, void* scratch, void* stream) : plan_(plan), stream_(stream) {
    const Workspace& workspace = plan.workspace;
    shared_ = static_cast<T*>(scratch);
    const auto take = [&](std::int64_t elements) {
      return std::exchange(shared_, shared_ + plan.slice * elements);
    };
    packed_ = reinterpret_cast<float*>(take(workspace.packed));
    triangles_ = {take(workspace.triangles), workspace.triangles, kWidth, 1};
    taus_ = {take(workspace.taus), workspace.taus, 1};
    factors_ = {take(workspace.factors), workspace.factors, 1, workspace.pitch,
                workspace.pitch % 4 == 0};
  }

  void factorise(Factorisation<T> problem) const {
    const bool in_scratch = plan_.workspace.pitch != 0;
    if (plan_.has_border) problem = shed_border(problem, in_scratch);
    if (plan_.register_tile)
      return Kernels<T>::factor_small(problem, *plan_.register_tile, stream_);
    const Matrices<T> wanted = problem.h;
    if (in_scratch) problem.h = factors_;
    if (wanted.data != nullptr) {
      factor_blocked(problem);
      if (!in_scratch) return;
      return Kernels<T>::extract(
          {problem.batch, problem.rows, problem.cols, problem.h, wanted, false}, stream_);
    }

    if (!in_scratch) problem.h = problem.r_rows == problem.rows ? problem.r : problem.q;
    problem.tau = taus_;
    factor_blocked(problem);
    Kernels<T>::extract({problem.batch, problem.r_rows, problem.cols, problem.h, problem.r, true},
                        stream_);
    update({problem.batch,
            problem.rows,
            problem.q_cols,
            std::min(problem.rows, problem.cols),
            problem.h,
            triangles_,
            {},
            problem.q},
           packed_panels(problem.rows));
  }

  void multiply(Update<T> problem, const Matrices<T>& tau) const {
    problem.t = triangles_;
    const PackedPanels packed = packed_panels(problem.rows);
    if (problem.reflectors > 0) {
      Kernels<T>::build_triangles({problem.batch, problem.rows, problem.reflectors, problem.v, tau,
                                   problem.t, plan_.gram_rows, shared_},
                                  stream_);
      if constexpr (kCanPack<T>) {
        if (plan_.packs)
          sm90::pack(
              {problem.batch, problem.rows, problem.reflectors, problem.v, problem.t, packed},
              stream_);
      }
    }
    update(problem, packed);
  }

 private:
  PackedPanels packed_panels(int rows) const {
    return {packed_, plan_.workspace.packed, ceil_div(rows, kChunkRows)};
  }

  // Finishes the first rows and columns of h, and returns what is left to do.
  Factorisation<T> shed_border(Factorisation<T> problem, bool in_scratch) const {
    const Matrices<T> inside = problem.h.from(0, kBorder, kBorder);
    const Matrices<T> rest = in_scratch ? factors_ : inside;
    factor_panel(
        {problem.batch, problem.rows, kBorder, problem.a, problem.h, problem.tau, triangles_},
        shared_);
    Kernels<T>::reflect_border(
        {problem.batch, problem.rows, problem.cols - kBorder, problem.h, triangles_,
         problem.a.from(0, 0, kBorder), problem.h.from(0, 0, kBorder), rest},
        stream_);
    problem.rows -= kBorder, problem.cols -= kBorder;
    problem.a = rest, problem.h = inside, problem.tau = problem.tau.from(0, kBorder);
    return problem;
  }

  // Within a group this is Elmroth and Gustavson's recursive QR, unrolled: the second panel is
  // followed by an update of two tiles by two panels, the fourth by one of four, and so on. A whole
  // group updates all the rest.
  void factor_blocked(const Factorisation<T>& problem) const {
    const int reflectors = std::min(problem.rows, problem.cols);
    const int group = plan_.group * kWidth, second = plan_.first_group * kWidth;
    const auto group_start = [&](int col) {
      return col < second ? 0 : col - (col - second) % group;
    };
    // A column stays in `a` until its first update.
    const auto source = [&](int row, int col) {
      return (row == 0 ? problem.a : problem.h).from(0, row, col);
    };
    // Unless Q needs them all, each group's packed panels replace the last one's.
    const auto packed = [&](int col) -> PackedPanels {
      if (!plan_.packs) return {};
      const int first = problem.q_cols > 0 ? 0 : group_start(col);
      return packed_panels(problem.rows - first).from(0, (col - first) / kWidth);
    };
    int updated = problem.cols;  // the columns before this have met all the reflectors so far
    const auto reflect = [&](int first, int end, int col, int cols) {
      updated = col + cols;
      update({problem.batch, problem.rows - first, std::min(cols, problem.cols - col),
              std::min(end, reflectors) - first, problem.h.from(0, first, first),
              triangles_.from(0, first), source(first, col), problem.h.from(0, first, col), true},
             packed(first));
    };

    for (int col = 0, end = 0; col < reflectors; col = end) {
      Panel<T> panel{problem.batch,
                     problem.rows - col,
                     problem.cols - col,
                     source(col, col),
                     problem.h.from(0, col, col),
                     problem.tau.from(0, col),
                     {}};
      const bool is_even = col % (2 * kWidth) == 0;
      if (is_even && problem.q_cols == 0 && updated >= problem.cols && finish_in_registers(panel))
        return;

      const bool paired = is_even && col + kWidth < reflectors &&
                          plan_.panel_ctas(panel.rows, 2, problem.batch) != 0;
      end = col + (paired ? 2 : 1) * kWidth;
      panel.cols = std::min(end, problem.cols) - col;
      if (end < problem.cols || problem.q_cols > 0) {
        panel.t = triangles_.from(0, col);
        panel.packed = packed(col);
      }
      factor_panel(panel, shared_);

      const int first = group_start(col);
      if (group_start(end) == end || end >= reflectors) {
        reflect(first, end, end, problem.cols);
      } else {
        const int run = (end - first) & (first - end);
        reflect(end - run, end, end, std::min(run, round_up(reflectors, kWidth) - end));
      }
    }
  }

  // A warp to each matrix does less work than a CTA, but takes longer over one.
  bool finish_in_registers(const Panel<T>& rest) const {
    const std::optional<int> register_tile = plan_.register_tile_for(rest.rows, rest.cols);
    if (!register_tile || rest.cols > 3 * kWidth) return false;
    if (rest.cols > kWidth && rest.batch < std::int64_t{2} * plan_.sm_count) return false;
    Kernels<T>::factor_small(
        {rest.batch, rest.rows, rest.cols, 0, 0, rest.a, rest.h, rest.tau, {}, {}}, *register_tile,
        stream_);
    return true;
  }

  void factor_panel(Panel<T> panel, T* scratch) const {
    if (const int ctas = plan_.panel_ctas(panel.rows, ceil_div(panel.cols, kWidth), panel.batch)) {
      panel.ctas = ctas;
      // Under dependent launch, CTAs would crowd into the first SMs to fall idle.
      if (panel.batch * ctas <= plan_.sm_count) panel.least_shared_bytes = plan_.shared_bytes / 2;
      return Kernels<T>::factor_panel(panel, stream_);
    }

    Panel<T> leaves = panel;
    leaves.leaf_rows = plan_.rows_of_leaves(panel.rows);
    const int stack_rows = leaf_count(panel.rows, leaves.leaf_rows) * kWidth;
    const std::int64_t size = std::int64_t{stack_rows} * kWidth;
    leaves.stack = {scratch, size, 1, stack_rows};
    leaves.t = {scratch + panel.batch * size, size, kWidth, 1};
    scratch += 2 * panel.batch * size;
    if (leaves.leaf_rows <= plan_.panel_rows) {
      Kernels<T>::factor_panel(leaves, stream_);
    } else {
      factor_tall_leaves(leaves, scratch);
    }
    factor_panel(
        {panel.batch, stack_rows, panel.cols, leaves.stack, leaves.stack, panel.tau, panel.t},
        scratch);
    Kernels<T>::expand_leaves(leaves, stream_);
  }

  // One after another, so that their trees can share the scratch.
  void factor_tall_leaves(const Panel<T>& leaves, T* scratch) const {
    Kernels<T>::extract({leaves.batch, kWidth, leaves.cols, leaves.a, leaves.stack, false},
                        stream_);
    for (int row = kWidth, place = kWidth; row < leaves.rows;
         row += leaves.leaf_rows, place += kWidth) {
      const Matrices<T> h = leaves.h.from(0, row);
      factor_panel({leaves.batch, std::min(leaves.leaf_rows, leaves.rows - row), leaves.cols,
                    leaves.a.from(0, row), h, leaves.tau, leaves.t.from(0, place)},
                   scratch);
      Kernels<T>::extract({leaves.batch, kWidth, leaves.cols, h, leaves.stack.from(0, place), true},
                          stream_);
    }
  }

  void update(const Update<T>& problem, const PackedPanels& packed) const {
    if (problem.cols <= 0) return;
    if constexpr (kCanPack<T>) {
      if (plan_.packs) {
        const std::int64_t tiles = problem.batch * ceil_div(problem.cols, kPackedTileCols);
        return sm90::update(problem, packed, plan_.cluster_split(problem.rows, tiles), stream_);
      }
    }
    const RowSplit split =
        plan_.row_split(problem.rows, problem.batch * ceil_div(problem.cols, kWidth));
    if (!split.multi_launch)
      return Kernels<T>::update(problem, split, plan_.products, {0, split.ctas}, stream_);

    for (int col = 0; col < problem.cols; col += plan_.multi_launch_cols) {
      Update<T> part = problem;
      part.cols = std::min(plan_.multi_launch_cols, problem.cols - col);
      part.source = problem.source.from(0, 0, col);
      part.c = problem.c.from(0, 0, col);
      part.identity_col = col;
      update_in_launches(part, split);
    }
  }

  void update_in_launches(const Update<T>& problem, const RowSplit& split) const {
    const std::int64_t tiles = problem.batch * ceil_div(problem.cols, kWidth);
    const int panels = ceil_div(problem.reflectors, kWidth), waves = split.waves();
    UpdateLaunch<T> launch{.received = shared_, .sent = shared_ + tiles * split.terms() * kSquare};
    T* const wave_sums =
        waves == 1 ? launch.received : launch.sent + tiles * kMostCtasPerWave * kSquare;
    for (; launch.step <= panels; ++launch.step) {
      const bool needs_sum = launch.step < panels && split.terms() != split.ctas;
      for (int wave = 0; wave < waves; ++wave) {
        launch.first_rank = wave * kMostCtasPerWave;
        launch.ranks = std::min(kMostCtasPerWave, split.ctas - launch.first_rank);
        Kernels<T>::update(problem, split, plan_.products, launch, stream_);
        if (!needs_sum) continue;
        Kernels<T>::sum_squares(wave_sums + wave * kSquare, waves, launch.sent, tiles, launch.ranks,
                                stream_);
      }
      if (!needs_sum) {
        std::swap(launch.received, launch.sent);
      } else if (waves > 1) {
        Kernels<T>::sum_squares(launch.received, 1, wave_sums, tiles, waves, stream_);
      }
    }
  }

  const Plan& plan_;
  void* stream_;
  float* packed_;
  Matrices<T> triangles_, taus_, factors_;
  T* shared_;
};

}  // namespace

template <class T>
void factorise(const Factorisation<T>& problem, const Plan& plan, void* scratch, void* stream) {
  for (std::int64_t first = 0; first < problem.batch; first += plan.slice) {
    Factorisation<T> part = problem;
    part.batch = std::min(plan.slice, problem.batch - first);
    for (Matrices<T>* matrices : {&part.a, &part.h, &part.tau, &part.q, &part.r}) {
      *matrices = matrices->from(first);
    }
    Slice<T>(plan, scratch, stream).factorise(part);
  }
}

template <class T>
void multiply(const Update<T>& update, const Matrices<T>& tau, const Plan& plan, void* scratch,
              void* stream) {
  for (std::int64_t first = 0; first < update.batch; first += plan.slice) {
    Update<T> part = update;
    part.batch = std::min(plan.slice, update.batch - first);
    for (Matrices<T>* matrices : {&part.v, &part.source, &part.c})
      *matrices = matrices->from(first);
    Slice<T>(plan, scratch, stream).multiply(part, tau.from(first));
  }
}

template void factorise(const Factorisation<float>&, const Plan&, void*, void*);
template void factorise(const Factorisation<double>&, const Plan&, void*, void*);
template void multiply(const Update<float>&, const Matrices<float>&, const Plan&, void*, void*);
template void multiply(const Update<double>&, const Matrices<double>&, const Plan&, void*, void*);

}  // namespace tilewright::householder
