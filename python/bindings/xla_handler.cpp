#include "xla_handler.hpp"

#if __has_include(<xla/ffi/api/c_api.h>)

// The C interface alone: the C++ one binds a fixed signature, and takes seconds to compile.
#include <xla/ffi/api/c_api.h>

#include <algorithm>
#include <list>
#include <vector>

#include "dense_call.hpp"

namespace tilewright::entries {
namespace {

// One of the FFI's structs of arguments, with its size filled in and the rest zero.
template <class Args>
Args blank() {
  Args args{};
  args.struct_size = sizeof(Args);
  return args;
}

std::string_view text_of(const XLA_FFI_ByteSpan* span) { return {span->ptr, span->len}; }

DType dtype_of(const XLA_FFI_Buffer& buffer) {
  // clang-format off
  switch (buffer.dtype) {
    case XLA_FFI_DataType_F32:  return DType::Float32;
    case XLA_FFI_DataType_F16:  return DType::Float16;
    case XLA_FFI_DataType_BF16: return DType::BFloat16;
    case XLA_FFI_DataType_F64:  return DType::Float64;
    case XLA_FFI_DataType_S32:  return DType::Int32;
    case XLA_FFI_DataType_S64:  return DType::Int64;
    default: throw TypeError("XLA gave a buffer of a dtype that no op takes");
  }
  // clang-format on
}

// The FFI's way to ask for something: it fills in `args`, or returns an error. False for an error.
template <class Args>
bool ask(const XLA_FFI_CallFrame& frame, XLA_FFI_Error* (*function)(Args*), Args& args) {
  args.ctx = frame.ctx;
  auto failure = blank<XLA_FFI_Error_Destroy_Args>();
  failure.error = function(&args);
  if (failure.error == nullptr) return true;
  frame.api->XLA_FFI_Error_Destroy(&failure);
  return false;
}

// Scratch from XLA's pool, which usually holds most of the GPU. It is ordered by XLA's stream.
class XlaScratch final : public Allocator {
 public:
  explicit XlaScratch(const XLA_FFI_CallFrame& frame) : frame_(frame) {}

  void* allocate(std::size_t bytes, Device device, void* /*stream*/) override {
    auto block = blank<XLA_FFI_DeviceMemory_Allocate_Args>();
    block.size = bytes + kAlignment - kXlaAlignment;
    block.alignment = kXlaAlignment;
    if (!ask(frame_, frame_.api->XLA_FFI_DeviceMemory_Allocate, block)) {
      throw MemoryError("XLA has no room for " + std::to_string(bytes) + " bytes of scratch on " +
                        to_string(device));
    }
    const Block& lent = blocks_.emplace_back(Block{block.data, block.size});
    return lent.aligned();
  }

  void deallocate(void* data, std::size_t /*bytes*/, Device /*device*/,
                  void* /*stream*/) noexcept override {
    const auto lent = std::ranges::find(blocks_, data, &Block::aligned);
    auto block = blank<XLA_FFI_DeviceMemory_Free_Args>();
    block.data = lent->data;
    block.size = lent->size;
    ask(frame_, frame_.api->XLA_FFI_DeviceMemory_Free, block);
    blocks_.erase(lent);
  }

 private:
  static constexpr std::size_t kAlignment = 256;
  static constexpr std::size_t kXlaAlignment = 16;  // the most that it will promise

  struct Block {
    void* data;
    std::size_t size;

    void* aligned() const {
      return static_cast<std::byte*>(data) + -reinterpret_cast<std::uintptr_t>(data) % kAlignment;
    }
  };

  const XLA_FFI_CallFrame& frame_;
  std::vector<Block> blocks_;
};

// Null if there is none of that name and type.
const void* attribute(const XLA_FFI_Attrs& attributes, std::string_view name,
                      XLA_FFI_AttrType type) {
  for (std::int64_t index = 0; index < attributes.size; ++index) {
    if (text_of(attributes.names[index]) == name && attributes.types[index] == type) {
      return attributes.attrs[index];
    }
  }
  return nullptr;
}

class XlaCall final : public DenseCall {
 public:
  XlaCall(std::string_view op, const XLA_FFI_CallFrame& frame, DeviceType platform)
      : DenseCall(op), frame_(frame), scratch_(frame) {
    if (platform == DeviceType::Cpu) return;
    auto ordinal = blank<XLA_FFI_DeviceOrdinal_Get_Args>();
    auto stream = blank<XLA_FFI_Stream_Get_Args>();
    require(ask(frame, frame.api->XLA_FFI_DeviceOrdinal_Get, ordinal), "the device");
    require(ask(frame, frame.api->XLA_FFI_Stream_Get, stream), "the stream");
    device_ = Device::cuda(ordinal.device_ordinal);
    stream_ = {stream.stream, &scratch_};
  }

  const TensorView& input(std::string_view name) override {
    const Layout layout = flag(name) ? Layout::ColumnMajor : Layout::RowMajor;
    require(inputs_ < frame_.args.size, name);
    return views_.emplace_back(view_of(frame_.args.args[inputs_++], layout));
  }

  bool flag(std::string_view name) override { return scalar<bool>(name, XLA_FFI_DataType_PRED); }

  std::int64_t integer(std::string_view name) override {
    return scalar<std::int64_t>(name, XLA_FFI_DataType_S64);
  }

  double number(std::string_view name) override {
    return scalar<double>(name, XLA_FFI_DataType_F64);
  }

  std::string_view text(std::string_view name) override {
    return text_of(static_cast<const XLA_FFI_ByteSpan*>(next(name, XLA_FFI_AttrType_STRING)));
  }

  DType floating_dtype(std::string_view name) override { return parse_dtype(text(name)); }

  bool next_is_absent() const override {
    return peek(XLA_FFI_AttrType_SCALAR) == nullptr && peek(XLA_FFI_AttrType_STRING) == nullptr;
  }

  // An empty result may have been given batch axes, so that it can be sharded like the others.
  const TensorView& result(const Dims& shape, DType dtype, Layout layout) override {
    require(results_ < frame_.rets.size, "a result");
    const TensorView given = view_of(frame_.rets.rets[results_++], Layout::RowMajor);
    const TensorView wanted = laid_out(given.data, dtype, shape, device_, layout);
    require(given.dtype == dtype && given.numel() == wanted.numel(), "a result");
    return views_.emplace_back(wanted);
  }

 private:
  void require(bool condition, std::string_view what) const {
    if (condition) return;
    throw Error(std::string(op()) + ": XLA did not give " + std::string(what) + " as expected");
  }

  TensorView view_of(const void* erased, Layout layout) const {
    const auto& buffer = *static_cast<const XLA_FFI_Buffer*>(erased);
    require(layout == Layout::RowMajor || buffer.rank >= 2, "a matrix");
    return laid_out(buffer.data, dtype_of(buffer), {buffer.dims, buffer.dims + buffer.rank},
                    device_, layout);
  }

  const void* peek(XLA_FFI_AttrType type) const {
    return attribute(frame_.attrs, std::to_string(position_), type);
  }

  const void* next(std::string_view name, XLA_FFI_AttrType type) {
    const void* found = peek(type);
    require(found != nullptr, name);
    skip();
    return found;
  }

  template <class Value>
  Value scalar(std::string_view name, XLA_FFI_DataType dtype) {
    const auto* found = static_cast<const XLA_FFI_Scalar*>(next(name, XLA_FFI_AttrType_SCALAR));
    require(found->dtype == dtype, name);
    return *static_cast<const Value*>(found->value);
  }

  void skip() override { ++position_; }

  void run_erased(const void* queue, void (*invoke)(const void*, StreamRef)) override {
    invoke(queue, stream_);
  }

  const XLA_FFI_CallFrame& frame_;
  XlaScratch scratch_;
  Device device_;
  StreamRef stream_;
  std::list<TensorView> views_;
  int position_ = 0;
  int inputs_ = 0;
  int results_ = 0;
};

// XLA refuses a handler from a newer header than its own. This one uses nothing that is new, so it
// gives the older of the two versions. It claims no traits: scratch keeps it out of CUDA graphs.
void describe_handler(const XLA_FFI_Api& api, XLA_FFI_Metadata& metadata) {
  metadata.api_version = blank<XLA_FFI_Api_Version>();
  metadata.api_version.major_version = XLA_FFI_API_MAJOR;
  metadata.api_version.minor_version = std::min(XLA_FFI_API_MINOR, api.api_version.minor_version);
  metadata.traits = 0;
  metadata.state_type_id = {};
}

XLA_FFI_Error* error(const XLA_FFI_Api& api, XLA_FFI_Error_Code code, const std::exception& cause) {
  auto args = blank<XLA_FFI_Error_Create_Args>();
  args.message = cause.what();
  args.errc = code;
  return api.XLA_FFI_Error_Create(&args);
}

template <DeviceType kPlatform>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) try {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    auto* extension = reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start);
    describe_handler(*frame->api, *extension->metadata);
    return nullptr;
  }
  const void* name = attribute(frame->attrs, "op", XLA_FFI_AttrType_STRING);
  if (name == nullptr) throw Error("XLA named no op");
  const Entry& entry = entry_named(text_of(static_cast<const XLA_FFI_ByteSpan*>(name)));
  XlaCall call(entry.name, *frame, kPlatform);
  entry.function(call);
  return nullptr;
} catch (const MemoryError& cause) {
  return error(*frame->api, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED, cause);
} catch (const CudaError& cause) {
  return error(*frame->api, XLA_FFI_Error_Code_INTERNAL, cause);
} catch (const std::exception& cause) {
  return error(*frame->api, XLA_FFI_Error_Code_INVALID_ARGUMENT, cause);
}

}  // namespace

void* xla_handler(DeviceType platform) {
  XLA_FFI_Handler* const handler =
      platform == DeviceType::Cuda ? handle<DeviceType::Cuda> : handle<DeviceType::Cpu>;
  return reinterpret_cast<void*>(handler);
}

}  // namespace tilewright::entries

#else

void* tilewright::entries::xla_handler(DeviceType /*platform*/) { return nullptr; }

#endif
