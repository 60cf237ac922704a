#include "formats/nvfp4/problem.hpp"
#include "formats/operand.hpp"
#include "op/copy.hpp"

namespace tilewright::nvfp4 {
namespace {

// Each matrix is a group.
QuantizedRows rows_of(const TensorView& dense, const QuantizedView& q) {
  const std::int64_t matrices = dense.shape[0];
  const std::int64_t rows = dense.shape[1];
  const auto in_groups = [&](const TensorView& view) {
    Matrix matrix = ops::matrix_of(view);
    matrix.outer_stride -= rows * matrix.row_stride;  // a group's offset takes it that far already
    return matrix;
  };
  QuantizedRows result{.groups = {matrices, matrices, rows, matrices * rows},
                       .blocks = q.scales.shape[2],
                       .dtype = dense.dtype,
                       .dense = in_groups(dense),
                       .packed = in_groups(q.packed),
                       .scales = {in_groups(q.scales)}};
  ops::set_global_scale(result.scales, q.global_scale);
  return result;
}

// Queues the search for each matrix's largest magnitude.
const Magnitude* find_amax(ops::Staging& staging, const QuantizedRows& rows) {
  const TensorView& view = staging.allocate(DType::UInt32, {rows.groups.matrices});
  auto* amax = static_cast<Magnitude*>(view.data);
  ops::fill(staging.call(), view, 0);
  staging.call().launch(AmaxProblem{rows, amax});
  return amax;
}

}  // namespace

void quantize(ops::Staging& staging, const TensorView& x, const QuantizedView& out,
              const QuantizeOptions& options) {
  QuantizeProblem problem{.rows = rows_of(x, out), .least_error = options.least_error};
  if (!options.use_global_scale) {
    const auto& chosen = std::get<TensorView>(out.global_scale);
    problem.chosen = static_cast<float*>(chosen.data);
    problem.chosen_stride = chosen.strides[0];
    problem.amax = find_amax(staging, problem.rows);
  }
  staging.call().launch(problem);
}

}  // namespace tilewright::nvfp4
