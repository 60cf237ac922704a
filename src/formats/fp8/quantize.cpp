#include "formats/fp8/problem.hpp"
#include "formats/operand.hpp"
#include "op/copy.hpp"

namespace tilewright::fp8 {

void quantize(ops::Staging& staging, const formats::Conversion& conversion, BlockShape block,
              bool use_global_scale) {
  QuantizeProblem problem{conversion, use_global_scale ? Pass::Given : Pass::Whole};
  if (!use_global_scale && block.rows != 1) {
    const Dims shape{conversion.matrices, conversion.rows, conversion.quantized.k};
    const TensorView& amax = staging.allocate(DType::UInt32, ops::scales_shape(shape, block));
    ops::fill(staging.call(), amax, 0);
    problem.amax = ops::blocks_of(amax, block);
    problem.pass = Pass::Measure;
    staging.call().launch(problem);
    problem.pass = Pass::Measured;
  }
  staging.call().launch(problem);
}

}  // namespace tilewright::fp8
