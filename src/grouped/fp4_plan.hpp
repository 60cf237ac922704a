// Grouped products of fixed sizes on bare pointers, with both sides in NVFP4 and swizzled scales.
#pragma once

#include <initializer_list>
#include <string_view>

#include "grouped/problem.hpp"
#include "tilewright/memory.hpp"

namespace tilewright::ops {

/// What the C plans hold. c/fp4_plans.h describes the layouts. No pointer is null.
class Fp4Plan {
 public:
  struct Sizes {
    std::int64_t groups;
    std::int64_t matrices;
    std::int64_t max_rows;
    std::int64_t n;
    std::int64_t k;
  };

  struct Routing {
    const std::uint32_t* indices;
    const std::uint32_t* rows;
    const std::uint32_t* offsets;
  };

  struct Operands {
    const void* a;
    const void* a_scales;
    const void* b;
    const void* b_scales;
    const float* alphas;
    void* c;
  };

  /// The sizes are from 1 to Groups::kMost.
  Fp4Plan(std::string_view op, const Sizes& sizes, int product_count);
  ~Fp4Plan();
  Fp4Plan(const Fp4Plan&) = delete;
  Fp4Plan& operator=(const Fp4Plan&) = delete;

  void set_capacity(std::string_view op, std::int64_t rows);

  void quantize(std::string_view op, const void* x, DType dtype, const float* global_scales,
                const Routing& routing, void* a, void* a_scales, StreamRef stream) const;

  /// There are `product_count` sets of operands.
  void execute(std::string_view op, std::initializer_list<Operands> products,
               const Routing& routing, StreamRef stream) const;

 private:
  Groups groups_of(const Routing& routing) const;

  Device device_;
  GroupedProblem problem_;  // all but the pointers
  Buffer workspace_;        // empty except on Blackwell
};

}  // namespace tilewright::ops
