// Launches: the device's limits, and a census of the kernels that have run.
#include <cuda_runtime.h>
#include <cxxabi.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/text.hpp"
#include "device.hpp"

namespace emulator {
namespace {

using tilewright::concat;

constexpr std::size_t kSharedWithoutAsking = 48 << 10;

std::mutex limits_mutex;
std::map<const void*, std::size_t> shared_limits;

std::string name_of(const Kernel& kernel) {
  const char* mangled = kernel.tag.name();
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string name = demangled ? demangled.get() : mangled;
  for (const std::string_view noise :
       {"emulator::Tag", "(anonymous namespace)::", "tilewright::"}) {
    for (std::size_t at = 0; (at = name.find(noise)) != std::string::npos;)
      name.erase(at, noise.size());
  }
  return name;
}

// At exit, adds a line for each kernel to the file that TILEWRIGHT_EMULATED_CENSUS names: 1 if it
// has run or else 0, and its name.
struct Census {
  std::vector<const Kernel*> kernels;

  ~Census() {
    const char* path = std::getenv("TILEWRIGHT_EMULATED_CENSUS");
    if (path == nullptr) return;
    std::string lines;
    for (const Kernel* kernel : kernels)
      lines += concat(int{kernel->has_run}, " ", name_of(*kernel), "\n");
    std::ofstream(path, std::ios::app) << lines;
  }
};

bool is_cooperative(const cudaLaunchConfig_t& config) {
  return config.numAttrs == 1 && config.attrs->id == cudaLaunchAttributeCooperative;
}

// Empty if the device would take it.
std::string obstacle_to(const Kernel& kernel, const cudaLaunchConfig_t& config) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  if (threads == 0 || threads > kMostThreads || block.z > 64) {
    return concat("a block of ", block.x, " x ", block.y, " x ", block.z, " threads");
  }
  if (grid.x == 0 || grid.y == 0 || grid.z == 0 || grid.x > INT32_MAX || grid.y > UINT16_MAX ||
      grid.z > UINT16_MAX) {
    return concat("a grid of ", grid.x, " x ", grid.y, " x ", grid.z, " CTAs");
  }
  if (is_cooperative(config)) {
    // An SM might hold several, but that takes a count of registers.
    if (std::int64_t{grid.x} * grid.y * grid.z > device().sm_count)
      return "more CTAs at once than SMs";
  } else if (config.numAttrs > 0) {
    return "clusters or a dependent launch, which need Hopper";
  }
  const std::lock_guard lock(limits_mutex);
  const std::size_t limit =
      shared_limits.try_emplace(kernel.address, kSharedWithoutAsking).first->second;
  if (config.dynamicSmemBytes > limit) {
    return concat(config.dynamicSmemBytes, " bytes of shared memory, of ", limit, " at most");
  }
  return {};
}

}  // namespace

Kernel::Kernel(const void* address, const std::type_info& tag) : address(address), tag(tag) {
  static Census census;
  census.kernels.push_back(this);
}

cudaError_t launch(Kernel& kernel, const cudaLaunchConfig_t& config, std::function<void()> thread) {
  if (const std::string obstacle = obstacle_to(kernel, config); !obstacle.empty()) {
    return fail(cudaErrorInvalidConfiguration, concat(name_of(kernel), " asks for ", obstacle));
  }
  Launch launch{config.gridDim, config.blockDim, config.dynamicSmemBytes, std::move(thread),
                is_cooperative(config)};
  return submit(config.stream, [&kernel, launch = std::move(launch)] {
    kernel.has_run = true;
    try {
      run_grid(launch, thread_order());
    } catch (const Fault& fault) {
      throw Fault(concat(fault.what(), ", in ", name_of(kernel)));
    }
  });
}

}  // namespace emulator

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  *attributes = {};
  attributes->ptxVersion = 80;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return cudaSuccess;  // a hint
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize ||
      value > emulator::device().shared_mem_per_block) {
    return emulator::fail(cudaErrorInvalidValue, "this GPU does not allow that of a kernel");
  }
  const std::lock_guard lock(emulator::limits_mutex);
  emulator::shared_limits[kernel] = value;
  return cudaSuccess;
}
