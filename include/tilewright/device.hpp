// What a device can do, which tier runs on it, and which kernel ran.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/tensor.hpp"

namespace tilewright {

/// A family of kernels. Every GPU runs Simt and Sm80, and at most one of the later tiers, which
/// each belong to one architecture. Among those that it runs, a later one outranks an earlier.
enum class Tier : std::uint8_t { Cpu, Simt, Sm80, Sm90, Sm100, Sm120 };

enum class KernelType : std::uint8_t {
  FP32_FMA,
  TF32_MMA,
  FP16_MMA,
  BF16_MMA,
  TILED_SMEM,  ///< 16-bit operands by FMA
  L2_NAIVE,    ///< vector-shaped or tiny products, straight from global memory
  TF32X3_MMA,
  FP64_FMA,
  CPU_BLAS,
  POINTWISE,  ///< copies, elementwise ops and reductions
  FP4_MMA,    ///< two NVFP4 operands on Blackwell's block-scaled tensor cores
  FP64_MMA,
  FP8_MMA,
};

TW_API std::string_view name_of(Tier tier);
TW_API std::string_view name_of(KernelType type);

/// Throws ValueError, listing the names.
TW_API Tier parse_tier(std::string_view name);

struct TW_API DeviceCapabilities {
  std::string name;
  int sm_version = 0;  ///< 90 for compute capability 9.0; 0 for the CPU
  int sm_count = 0;
  std::int64_t total_memory = 0;
  std::int64_t l2_cache_size = 0;
  std::int64_t shared_mem_per_block = 0;  ///< the opt-in maximum
  bool tensorcore = false;                ///< for float32 operands, as TF32
  bool tensorcore_fp16 = false;
  bool tensorcore_bf16 = false;
  bool tensorcore_fp4 = false;
  bool async_copy = false;
  Tier tier = Tier::Cpu;  ///< the best that it can run

  /// A typical device of that compute capability, present or not, whatever was built.
  static DeviceCapabilities for_sm(int sm_version);
};

/// Whether there is a driver, a GPU of compute capability 8.0 or later, and code built for it.
TW_API bool is_cuda_available();

/// Why is_cuda_available() is false, and what to do about it; empty when it is true.
TW_API std::string cuda_unavailable_reason();

TW_API int cuda_device_count();

/// The current GPU if CUDA is available, else the CPU.
TW_API Device default_device();

/// "cpu", "cuda" (the current GPU) or "cuda:N". Throws ValueError for other text.
TW_API Device parse_device(std::string_view text);

/// Detected once per device. Throws CudaError, with the reason, for a GPU that cannot be used.
TW_API const DeviceCapabilities& get_device_capabilities(Device device = default_device());

/// Best first.
TW_API std::vector<Tier> available_tiers(Device device = default_device());

/// Caps this thread's GPU tier while it lives, in place of TILEWRIGHT_TIER and any outer scope.
class TW_API TierScope {
 public:
  /// Throws ValueError if the default device cannot run `tier`. Tier::Cpu is always accepted; under
  /// it an op on GPU operands throws ValueError, since data never moves unasked.
  explicit TierScope(Tier tier);
  ~TierScope();
  TierScope(const TierScope&) = delete;
  TierScope& operator=(const TierScope&) = delete;

 private:
  std::optional<Tier> outer_;
};

struct KernelInfo {
  std::string name;
  Tier tier = Tier::Cpu;
  KernelType type = KernelType::CPU_BLAS;
};

/// The main kernel of this thread's last op, if there has been one.
TW_API std::optional<KernelInfo> last_kernel();

}  // namespace tilewright
