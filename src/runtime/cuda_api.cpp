#ifdef TILEWRIGHT_WITH_CUDA

#include "runtime/cuda_api.hpp"

#include "core/text.hpp"

namespace tilewright::runtime {
namespace {

bool is_out_of_memory(cudaError_t status) {
  constexpr std::size_t kNearlyFull = 128 << 20;
  if (status != cudaErrorUnknown) return status == cudaErrorMemoryAllocation;
  // That is all the driver says if it has no room for some of its own needs.
  std::size_t free = 0, total = 0;
  return cudaMemGetInfo(&free, &total) == cudaSuccess && free < kNearlyFull;
}

}  // namespace

void throw_cuda_error(cudaError_t status, std::string_view doing) {
  cudaGetLastError();
  auto message = concat("CUDA failed while ", doing, ": ", cudaGetErrorString(status), " (",
                        cudaGetErrorName(status), ")");
  if (is_out_of_memory(status)) throw MemoryError(message);
  switch (status) {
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
