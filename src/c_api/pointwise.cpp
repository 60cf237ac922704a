// The C form of pointwise.hpp.
#include "tilewright/pointwise.hpp"

#include "c_api/guard.hpp"

namespace {

using namespace tilewright;
using c_api::Arguments;
using c_api::guard;

using Unary = void (*)(const TensorView&, const TensorView&, StreamRef);
using Arithmetic = void (*)(const ArrayOrNumber&, const ArrayOrNumber&, const TensorView&,
                            StreamRef);
using Reduction = void (*)(const TensorView&, const TensorView&, const ReduceOptions&, StreamRef);

int unary(const char* name, Unary op, const tw_tensor* x, const tw_tensor* out, void* stream) {
  return guard(name,
               [&](const Arguments& in) { op(in.tensor("x", x), in.tensor("out", out), stream); });
}

ArrayOrNumber operand(const Arguments& in, std::string_view name, const tw_tensor* array) {
  return in.tensor(name, array);
}

ArrayOrNumber operand(const Arguments& /*in*/, std::string_view /*name*/, double number) {
  return number;
}

int arithmetic(const char* name, Arithmetic op, auto a, auto b, const tw_tensor* out,
               void* stream) {
  return guard(name, [&](const Arguments& in) {
    op(operand(in, "a", a), operand(in, "b", b), in.tensor("out", out), stream);
  });
}

int reduction(const char* name, Reduction op, const tw_tensor* x, const tw_tensor* out,
              const tw_reduce_options* given, void* stream) {
  return guard(name, [&](const Arguments& in) {
    ReduceOptions options;
    if (given != nullptr) {
      options.keepdims = in.sized("options", given).keepdims != 0;
      in.check_range("options->axis_count", given->axis_count, 0, kMaxRank);
      if (given->axes != nullptr || given->axis_count > 0) {
        const std::int64_t* axes = &in.required("options->axes", given->axes);
        options.axes = Dims(axes, axes + given->axis_count);
      }
    }
    op(in.tensor("x", x), in.tensor("out", out), options, stream);
  });
}

}  // namespace

int tw_transpose(const tw_tensor* a, const tw_tensor* out, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    transpose(in.tensor("a", a), in.tensor("out", out), stream);
  });
}

int tw_gelu(const tw_tensor* x, const tw_tensor* out, int approximate, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    gelu(in.tensor("x", x), in.tensor("out", out),
         in.choice("approximate", approximate, GeluApproximation::None), stream);
  });
}

int tw_bias_add_inplace(const tw_tensor* out, const tw_tensor* bias, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    bias_add_inplace(in.tensor("out", out), in.tensor("bias", bias), stream);
  });
}

int tw_layernorm(const tw_tensor* x, const tw_tensor* gamma, const tw_tensor* beta,
                 const tw_tensor* out, double eps, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    layernorm(in.tensor("x", x), in.tensor("gamma", gamma), in.tensor("beta", beta),
              in.tensor("out", out), eps, stream);
  });
}

int tw_rmsnorm(const tw_tensor* x, const tw_tensor* weight, const tw_tensor* out, double eps,
               const tw_rmsnorm_options* options, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    tilewright::RmsNormOptions converted{.eps = eps};
    if (options != nullptr) {
      const auto& given = in.sized("options", options);
      converted.weight_offset = given.weight_offset;
      if (given.residual != nullptr) converted.residual = in.tensor("residual", given.residual);
    }
    rmsnorm(in.tensor("x", x), in.tensor("weight", weight), in.tensor("out", out), converted,
            stream);
  });
}

int tw_softmax(const tw_tensor* x, const tw_tensor* out, int64_t axis, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    softmax(in.tensor("x", x), in.tensor("out", out), axis, stream);
  });
}

int tw_relu(const tw_tensor* x, const tw_tensor* out, void* stream) {
  return unary(__func__, relu, x, out, stream);
}

int tw_silu(const tw_tensor* x, const tw_tensor* out, void* stream) {
  return unary(__func__, silu, x, out, stream);
}

int tw_exp(const tw_tensor* x, const tw_tensor* out, void* stream) {
  return unary(__func__, exp, x, out, stream);
}

int tw_log(const tw_tensor* x, const tw_tensor* out, void* stream) {
  return unary(__func__, log, x, out, stream);
}

int tw_add(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out, void* stream) {
  return arithmetic(__func__, add, a, b, out, stream);
}

int tw_sub(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out, void* stream) {
  return arithmetic(__func__, sub, a, b, out, stream);
}

int tw_mul(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out, void* stream) {
  return arithmetic(__func__, mul, a, b, out, stream);
}

int tw_div(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out, void* stream) {
  return arithmetic(__func__, div, a, b, out, stream);
}

int tw_add_scalar(const tw_tensor* a, double b, const tw_tensor* out, void* stream) {
  return arithmetic(__func__, add, a, b, out, stream);
}

int tw_sub_scalar(const tw_tensor* a, double b, const tw_tensor* out, void* stream) {
  return arithmetic(__func__, sub, a, b, out, stream);
}

int tw_mul_scalar(const tw_tensor* a, double b, const tw_tensor* out, void* stream) {
  return arithmetic(__func__, mul, a, b, out, stream);
}

int tw_div_scalar(const tw_tensor* a, double b, const tw_tensor* out, void* stream) {
  return arithmetic(__func__, div, a, b, out, stream);
}

int tw_scalar_sub(double a, const tw_tensor* b, const tw_tensor* out, void* stream) {
  return arithmetic(__func__, sub, a, b, out, stream);
}

int tw_scalar_div(double a, const tw_tensor* b, const tw_tensor* out, void* stream) {
  return arithmetic(__func__, div, a, b, out, stream);
}

int tw_sum(const tw_tensor* x, const tw_tensor* out, const tw_reduce_options* options,
           void* stream) {
  return reduction(__func__, sum, x, out, options, stream);
}

int tw_mean(const tw_tensor* x, const tw_tensor* out, const tw_reduce_options* options,
            void* stream) {
  return reduction(__func__, mean, x, out, options, stream);
}

int tw_max(const tw_tensor* x, const tw_tensor* out, const tw_reduce_options* options,
           void* stream) {
  return reduction(__func__, max, x, out, options, stream);
}
