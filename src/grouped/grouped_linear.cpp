#include <numeric>
#include <span>

#include "core/text.hpp"
#include "grouped/operands.hpp"
#include "grouped/run.hpp"
#include "op/copy.hpp"
#include "tilewright/grouped.hpp"

namespace tilewright {
namespace {

using ops::Input;

constexpr std::string_view kSingle = "grouped_linear";
constexpr std::string_view kPaired = "paired_grouped_linear";

// The checked inputs of one product.
struct Side {
  Input x;
  Input weights;
  std::string_view out_name;
  DType dtype;

  Side(std::string_view op, const Input& rows, const Input& bank, std::string_view result)
      : x(rows), weights(bank), out_name(result), dtype(ops::check_together(op, {&x, &weights})) {
    if (x.shape().size() != 2) {
      throw ValueError(concat(op, ": ", x.name(), " has shape ", x.shape(), "; expected [R, K]"));
    }
    if (weights.shape().size() != 3 || weights.shape()[2] != x.shape()[1]) {
      throw ValueError(concat(op, ": ", weights.name(), " has shape ", weights.shape(),
                              "; expected (E, N, ", x.shape()[1], ") for ", x.name(), " of shape ",
                              x.shape()));
    }
    ops::check_sizes(op, x.name(), x.shape());
    ops::check_sizes(op, weights.name(), weights.shape());
  }

  Dims result_shape() const { return {x.shape()[0], weights.shape()[1]}; }
};

Side single_side(const Operand& x, const Operand& weights) {
  return {kSingle, {kSingle, "x", x}, {kSingle, "weights", weights}, "out"};
}

std::array<Side, 2> paired_sides(const Operand& x_left, const Operand& w_left,
                                 const Operand& x_right, const Operand& w_right) {
  const std::array sides{
      Side(kPaired, {kPaired, "x_left", x_left}, {kPaired, "w_left", w_left}, "the left out"),
      Side(kPaired, {kPaired, "x_right", x_right}, {kPaired, "w_right", w_right}, "the right out")};
  const auto check_first_axis = [](const Input& left, const Input& right, std::string_view items) {
    if (left.shape()[0] == right.shape()[0]) return;
    throw ValueError(concat(kPaired, ": ", right.name(), " has shape ", right.shape(),
                            "; expected ", left.shape()[0], ' ', items, ", as in ", left.name()));
  };
  ops::check_same_device(kPaired, sides[0].x.argument(), sides[1].x.argument());
  check_first_axis(sides[0].x, sides[1].x, "rows");
  check_first_axis(sides[0].weights, sides[1].weights, "matrices");
  return sides;
}

// Its sizes may be 0.
Groups checked_groups(std::string_view op, const Side& side, const RowGroups& given,
                      const GroupedOptions& options) {
  const auto checked = [&](ops::Argument vector) {
    ops::check_indices(op, side.x.argument(), vector);
    if (vector.view.rank() != 1 || vector.view.shape != given.indices.shape) {
      throw ValueError(concat(op, ": ", vector.name, " has shape ", vector.view.shape,
                              "; expected indices, rows and offsets to be vectors of one length, ",
                              "and indices has shape ", given.indices.shape));
    }
    return ops::indices_of(vector.view);
  };
  Groups groups{.matrices = side.weights.shape()[0],
                .capacity = side.x.shape()[0],
                .indices = checked({"indices", given.indices}),
                .rows = checked({"rows", given.rows}),
                .offsets = checked({"offsets", given.offsets})};
  ops::check_sizes(op, "indices", given.indices.shape);
  groups.count = given.indices.shape[0];
  if (options.max_rows.value_or(0) < 0) {
    throw ValueError(concat(op, ": max_rows is ", *options.max_rows, "; expected 0 or more"));
  }
  // One more than fit, so that a group that is too long is skipped and not cut.
  groups.max_rows = std::min(options.max_rows.value_or(Groups::kMost), groups.capacity + 1);
  return groups;
}

void check_result(std::string_view op, const Side& side, const TensorView& out) {
  ops::check_output(op, side.x.argument(), {side.out_name, out}, side.result_shape());
  ops::check_floating(op, {side.out_name, out});
  if ((out.dtype == DType::Float64) != (side.dtype == DType::Float64)) {
    throw TypeError(concat(op, ": ", side.out_name, " has dtype ", out.dtype,
                           "; expected float64 if and only if the operands are"));
  }
}

// Results may also lie side by side in one wider array, or be interleaved along its rows.
bool are_apart(const TensorView& left, const TensorView& right) {
  if (!ops::may_overlap(left, right)) return true;
  if (left.dtype != right.dtype || left.strides != right.strides) return false;
  const bool in_order = left.data < right.data;
  const TensorView& first = in_order ? left : right;
  const TensorView& second = in_order ? right : left;
  const std::int64_t distance =
      (static_cast<char*>(second.data) - static_cast<char*>(first.data)) / size_of(first.dtype);
  const int fast = first.strides[1] <= first.strides[0] ? 1 : 0;
  const std::int64_t step = first.strides[fast];
  const std::int64_t pitch = first.strides[1 - fast];
  if (step <= 0) return false;
  if (distance % std::gcd(step, pitch) != 0) return true;
  return distance % pitch > (first.shape[fast] - 1) * step &&
         distance % pitch + (second.shape[fast] - 1) * step < pitch;
}

bool share_a_kernel(const GroupedProduct& left, const GroupedProduct& right) {
  return left.gemm.dtype == right.gemm.dtype && have_one_scheme(left.b, right.b);
}

void run(std::string_view op, std::span<const Side> sides, std::span<const TensorView> outs,
         const RowGroups& given, const GroupedOptions& options, StreamRef stream) {
  const Groups groups = checked_groups(op, sides[0], given, options);
  for (std::size_t index = 0; index < sides.size(); ++index) {
    check_result(op, sides[index], outs[index]);
  }
  if (outs.size() == 2 && !are_apart(outs[0], outs[1])) {
    throw ValueError(concat(op, ": the left out and the right out may overlap; expected two ",
                            "arrays that share no element"));
  }
  const auto overlaps_an_input = [&](const TensorView& out) {
    return ops::may_overlap(given.indices, out) || ops::may_overlap(given.rows, out) ||
           ops::may_overlap(given.offsets, out) || std::ranges::any_of(sides, [&](auto& side) {
             return side.x.may_overlap(out) || side.weights.may_overlap(out);
           });
  };

  const ops::Call call(op, outs[0].device, stream);
  ops::Staging staging(call);
  GroupedProblem problem{.groups = groups, .product_count = 0};
  for (std::size_t index = 0; index < sides.size(); ++index) {
    const TensorView& out = outs[index];
    if (out.numel() == 0) continue;
    const TensorView written = staging.write_flat(out, 1, !overlaps_an_input(out));
    if (options.zero_other_rows) {
      ops::fill(call, written, 0);
    } else if (written.data != out.data) {
      ops::copy(call, out, written);
    }
    const Side& side = sides[index];
    GroupedProduct& product = problem.products[problem.product_count++];
    product = ops::product_of(side.x, side.weights, side.dtype);
    if (product.a.log_rows != 0) {  // groups start at any row, so each needs scales of its own
      product.a.blocks = ops::matrix_of(ops::read_rows(staging, side.x).scales);
      product.a.log_rows = 0;
    }
    product.gemm.m = std::min(groups.capacity, groups.count * groups.max_rows);
    ops::set_out(product, written);
  }

  if (problem.product_count == 0 ||
      std::min({groups.count, groups.matrices, groups.max_rows}) == 0) {
    call.record_no_kernel();
  } else if (problem.product_count == 1 ||
             share_a_kernel(problem.products[0], problem.products[1])) {
    ops::run_grouped(call, problem);
  } else {
    for (const GroupedProduct& product : problem.products) {
      ops::run_grouped(call, {groups, {product}});
    }
  }
  staging.finish();
}

}  // namespace

Dims grouped_linear_shape(const Operand& x, const Operand& weights) {
  return single_side(x, weights).result_shape();
}

void grouped_linear(const Operand& x, const Operand& weights, const RowGroups& groups,
                    const TensorView& out, const GroupedOptions& options, StreamRef stream) {
  const Side side = single_side(x, weights);
  run(kSingle, {&side, 1}, {&out, 1}, groups, options, stream);
}

PairedShapes paired_grouped_linear_shapes(const Operand& x_left, const Operand& w_left,
                                          const Operand& x_right, const Operand& w_right) {
  const auto sides = paired_sides(x_left, w_left, x_right, w_right);
  return {sides[0].result_shape(), sides[1].result_shape()};
}

void paired_grouped_linear(const Operand& x_left, const Operand& w_left, const Operand& x_right,
                           const Operand& w_right, const RowGroups& groups,
                           const TensorView& out_left, const TensorView& out_right,
                           const GroupedOptions& options, StreamRef stream) {
  const auto sides = paired_sides(x_left, w_left, x_right, w_right);
  run(kPaired, sides, std::array{out_left, out_right}, groups, options, stream);
}

}  // namespace tilewright
