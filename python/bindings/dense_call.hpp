// What a call has under XLA: dense operands, which it only reads, and new results.
#pragma once

#include <string>

#include "ops/entry.hpp"

namespace tilewright::entries {

class DenseCall : public OpCall {
 public:
  using OpCall::OpCall;
  using OpCall::result;

  const TensorView& in_place(std::string_view name) final { refuse(name); }
  QuantizedView quantized(std::string_view name) final { refuse(name); }
  GlobalScale global_scale(std::string_view name) final { refuse(name); }
  Dims integers(std::string_view name) final { refuse(name); }

  ArrayOrNumber input_or_number(std::string_view name) final { return input(name); }
  Operand dense_or_quantized(std::string_view name) final { return input(name); }
  Operand calibrated_weight(std::string_view name) final { return input(name); }

  const TensorView& output(const Dims& shape, DType dtype, std::string_view name) final {
    if (!next_is_absent()) refuse(name);
    skip();
    return result(shape, dtype);
  }

 protected:
  /// Memory with no gaps.
  static TensorView laid_out(const void* data, DType dtype, Dims shape, Device device,
                             Layout layout) {
    if (layout == Layout::RowMajor) return TensorView::contiguous(data, dtype, shape, device);
    std::swap(shape[-2], shape[-1]);
    return TensorView::contiguous(data, dtype, shape, device).transposed();
  }

 private:
  [[noreturn]] void refuse(std::string_view name) const {
    throw ValueError(std::string(op()) + ": " + std::string(name) + " cannot be given under JAX");
  }
};

}  // namespace tilewright::entries
