#include "c_api/guard.hpp"

#include <cstdio>
#include <new>

#include "core/choices.hpp"
#include "core/text.hpp"

namespace tilewright::c_api {
namespace {

static_assert(TW_FLOAT64 == static_cast<int>(DType::Float64));
static_assert(TW_BOOL == static_cast<int>(DType::Bool));

// Not a string, so that a failure to allocate can be reported.
thread_local char last_error[2048];

int report(tw_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

}  // namespace

TensorView Arguments::tensor(std::string_view name, const tw_tensor* tensor) const {
  const tw_tensor& given = sized(name, tensor);
  if (given.rank < 0 || given.rank > kMaxRank) {
    throw ValueError(
        concat(function_, ": ", name, " has rank ", given.rank, "; expected 0 to ", kMaxRank));
  }
  if (given.rank > 0 && given.shape == nullptr) {
    throw ValueError(
        concat(function_, ": ", name, " has rank ", given.rank, " but its shape is NULL"));
  }
  auto view =
      TensorView::contiguous(given.data, dtype(name, given.dtype),
                             {given.shape, given.shape + given.rank}, device(name, given.device));
  if (given.strides != nullptr) view.strides = {given.strides, given.strides + given.rank};
  return view;
}

DType Arguments::dtype(std::string_view name, int dtype) const {
  if (dtype >= TW_FLOAT32 && dtype <= TW_BOOL) return static_cast<DType>(dtype);
  throw TypeError(concat(function_, ": ", name, " has dtype ", dtype, "; expected a tw_dtype"));
}

Device Arguments::device(std::string_view name, int device) const {
  if (device < TW_DEVICE_CPU) {
    throw ValueError(concat(function_, ": ", name, " names device ", device,
                            "; expected TW_DEVICE_CPU or the index of a GPU"));
  }
  return device == TW_DEVICE_CPU ? Device::cpu() : Device::cuda(device);
}

void Arguments::check_range(std::string_view name, int value, int first, int last) const {
  tilewright::check_range(function_, name, value, first, last);
}

void Arguments::throw_null(std::string_view name) const {
  throw ValueError(concat(function_, ": ", name, " is NULL; expected a valid pointer"));
}

void Arguments::check_size(std::string_view name, std::size_t given, std::size_t expected) const {
  if (given == expected) return;
  throw ValueError(concat(function_, ": ", name, " has a struct_size of ", given, "; expected ",
                          expected,
                          ". Set it up with its TW_*_INIT macro, from a header no newer than the "
                          "library, which is " TILEWRIGHT_VERSION));
}

int report_exception() noexcept {
  try {
    throw;
  } catch (const ValueError& error) {
    return report(TW_ERROR_VALUE, error.what());
  } catch (const TypeError& error) {
    return report(TW_ERROR_TYPE, error.what());
  } catch (const MemoryError& error) {
    return report(TW_ERROR_MEMORY, error.what());
  } catch (const CudaError& error) {
    return report(TW_ERROR_CUDA, error.what());
  } catch (const Error& error) {
    return report(TW_ERROR_UNSUPPORTED, error.what());
  } catch (const std::bad_alloc&) {
    return report(TW_ERROR_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return report(TW_ERROR_INTERNAL, error.what());
  } catch (...) {
    return report(TW_ERROR_INTERNAL, "an unknown exception");
  }
}

}  // namespace tilewright::c_api

const char* tw_last_error() { return tilewright::c_api::last_error; }

const char* tw_status_name(int status) {
  constexpr const char* kNames[] = {"TW_SUCCESS",       "TW_ERROR_VALUE", "TW_ERROR_TYPE",
                                    "TW_ERROR_MEMORY",  "TW_ERROR_CUDA",  "TW_ERROR_UNSUPPORTED",
                                    "TW_ERROR_INTERNAL"};
  return status >= 0 && status < std::ssize(kNames) ? kNames[status] : "unknown";
}

const char* tw_version() { return TILEWRIGHT_VERSION; }
