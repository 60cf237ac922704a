// What a kernel's threads can ask of the emulated GPU. The models of CUDA's built-in functions and
// of device/ptx are written in these terms.
#pragma once

#include <vector_types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string>

// Those of the thread that is running.
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulator {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = ~0U;

/// Every byte of new memory. It makes NaN in each floating type, and -1 in the signed integers.
inline constexpr unsigned char kPoison = 0xFF;

/// Where a thread waits, for the report of a deadlock.
struct Site {
  std::source_location place;
  Site(std::source_location place = std::source_location::current()) : place(place) {}
};

/// Abandons the launch, which then fails with this reason, the kernel's name and the thread.
[[noreturn]] void fault(const std::string& reason);

int lane();

// Barriers of the CTA.

inline constexpr int kWholeCta = 0;  ///< every thread that has not exited

struct Votes {
  int voters = 0;
  int ayes = 0;
};

Votes sync_cta(int barrier, int threads, bool vote, Site site);

// Operations of a warp. Each waits for the lanes of `mask` that have not exited.

void sync_warp(unsigned mask, Site site);

/// The `bits` of lane `source`, or poison if it takes no part.
std::uint64_t shuffle(unsigned mask, std::uint64_t bits, int source, Site site);

struct Gathered {
  unsigned lanes;
  std::array<std::uint64_t, kWarpSize> bits;
};

Gathered gather(unsigned mask, std::uint64_t bits, Site site);

enum class MmaType { Float16, BFloat16, Tf32 };

void mma(MmaType type, float* d, const std::uint32_t* a, const std::uint32_t* b, Site site);
void mma(double* d, double upper_a, double lower_a, double b, Site site);
void load_matrices(std::uint32_t* out, std::uint32_t address, bool transposed, Site site);

// Memory.

void check_alignment(const void* address, int bytes);

/// Before a load of what another CTA may write. Now and then it lets the other threads run.
void poll(Site site);

std::byte* dynamic_shared(int alignment);
std::uint32_t shared_address(const void* pointer);
/// The pointer for an access of `bytes`, which must be aligned and within the CTA's memory.
std::byte* shared_pointer(std::uint32_t address, int bytes);

// Asynchronous copies. The destination holds poison from the start of one until a wait for it.

/// Fills `bytes`: `source_bytes` from `source`, the rest with zeros.
void copy_async(std::uint32_t destination, int bytes, const void* source, int source_bytes);
void commit_copies();
void wait_copies(int pending_groups);

void init_mbarrier(std::uint32_t address, int arrivals);
void arrive_at_mbarrier(std::uint32_t address, bool after_copies);
void wait_at_mbarrier(std::uint32_t address, std::uint32_t parity, Site site);

}  // namespace emulator
