#include "grouped/cuda/sm90/multiplier.cuh"

namespace tilewright::gpu::grouped {

void launch_plain_int4(const Launch& launch) {
  launch_decoding<GemmFamily::Wgmma, PlainInt4Decoder>(launch);
}

}  // namespace tilewright::gpu::grouped
