#ifdef TILEWRIGHT_WITH_CUDA

#include "runtime/cuda_api.hpp"

#include "core/text.hpp"

namespace tilewright::runtime {

void throw_cuda_error(cudaError_t status, std::string_view doing) {
  cudaGetLastError();
  auto message = concat("CUDA failed while ", doing, ": ", cudaGetErrorString(status), " (",
                        cudaGetErrorName(status), ")");
  switch (status) {
    case cudaErrorMemoryAllocation:
      throw MemoryError(message);
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      throw CudaError(message + "; build Tilewright for this GPU with TILEWRIGHT_ARCHS=native");
    case cudaErrorInitializationError:
      throw CudaError(message + "; CUDA does not survive a fork, so start workers with 'spawn'");
    default:
      throw CudaError(message);
  }
}

void* driver_function(const char* name, [[maybe_unused]] int version) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  const auto status = cudaGetDriverEntryPointByVersion(name, &function, version, cudaEnableDefault);
#else
  const auto status = cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
  check(status, concat("looking up ", name));
  if (function == nullptr) throw CudaError(concat("the NVIDIA driver lacks ", name, "; update it"));
  return function;
}

}  // namespace tilewright::runtime

#endif
