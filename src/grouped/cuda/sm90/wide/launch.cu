#include "formats/dispatch.hpp"
#include "grouped/cuda/sm90/wide/kernel.cuh"

namespace tilewright::gpu::grouped {
namespace {

template <class Decoder>
void launch_with(const Launch& request) {
  using Weights = QuantizedWeights<Decoder, WideGeometry::kAtoms, false>;
  Params params = make_params(request, SharedMemory<GemmFamily::Wgmma, Weights>::kGeometry);
  map_operands<Weights>(params);
  launch<wide_grouped_kernel<Weights>>(shape_of(request, params), request.stream, params);
}

}  // namespace

// The planner's can_go_wide has the same list.
void launch_wide(const Launch& request) {
  if (request.problem.products[0].gemm.dtype == DType::Float16) {
    return launch_with<Int4Decoder<Half>>(request);
  }
  with_format(*request.plan.weight_format, [&](auto format) {
    constexpr QuantizedFormat kFormat = decltype(format)::value;
    launch_with<std::conditional_t<kFormat == QuantizedFormat::Mxfp4, BranchlessMxfp4Decoder,
                                   DecoderOf<kFormat, BFloat16>>>(request);
  });
}

}  // namespace tilewright::gpu::grouped
