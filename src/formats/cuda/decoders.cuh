// Each format's decoder. codes.cuh says what one has.
#pragma once

#include "formats/fp8/cuda/decoder.cuh"
#include "formats/int4/cuda/decoder.cuh"
#include "formats/mxfp4/cuda/decoder.cuh"
#include "formats/nvfp4/cuda/decoder.cuh"

namespace tilewright::gpu {

template <QuantizedFormat kFormat, class T>
using DecoderOf =
    std::tuple_element_t<static_cast<int>(kFormat), std::tuple<Nvfp4Decoder<T>, Mxfp4Decoder<T>,
                                                               Fp8Decoder<T>, Int4Decoder<T>>>;

}  // namespace tilewright::gpu
