#include "decoder/ops.hpp"

#include "core/text.hpp"
#include "decoder/cpu/kernels.hpp"
#include "decoder/cuda/kernels.hpp"
#include "op/call.hpp"
#include "op/checks.hpp"

namespace tilewright::ops {
namespace {

std::int32_t* integers_of(const TensorView& view) { return static_cast<std::int32_t*>(view.data); }

void check_logits(std::string_view op, const TensorView& logits) {
  check_view(op, {"logits", logits});
  if (logits.dtype != DType::Float32 || logits.rank() != 2 || logits.numel() == 0 ||
      (logits.shape[1] > 1 && logits.strides[1] != 1)) {
    throw ValueError(concat(op, ": logits is ", logits.dtype, " ", logits.shape, " with strides ",
                            logits.strides, "; expected float32 rows with no gaps, not empty"));
  }
}

}  // namespace

void embed(const Lookup& tokens, const TensorView& out, const EmbedOptions& options,
           StreamRef stream) {
  const Lookup* places = options.places;
  constexpr std::string_view kOp = "embedding";
  const Argument first{"out", out};
  check_model_dtype(kOp, first);
  if (out.rank() != 2 || out.numel() == 0) {
    throw ValueError(
        concat(kOp, ": out has shape ", out.shape, "; expected [rows, width], not empty"));
  }
  check_dense(kOp, first, first, out.dtype, out.shape);
  for (const Lookup* lookup : {&tokens, places}) {
    if (lookup == nullptr) continue;
    const std::int64_t entries = lookup->table.rank() > 0 ? lookup->table.shape[0] : 0;
    check_dense(kOp, first, {"a table", lookup->table}, out.dtype, {entries, out.shape[1]});
    check_dense(kOp, first, {"its indices", lookup->indices}, DType::Int32, {out.shape[0]});
    check_apart(kOp, first, {"a table", lookup->table});
  }
  if (options.latest != nullptr) {
    check_dense(kOp, first, {"latest", *options.latest}, DType::Int32, {options.latest->numel()});
  }
  Call(kOp, "embed", out.device, stream)
      .launch(EmbedProblem{.dtype = out.dtype,
                           .rows = static_cast<int>(out.shape[0]),
                           .width = static_cast<int>(out.shape[1]),
                           .tokens = tokens.table.data,
                           .ids = integers_of(tokens.indices),
                           .places = places ? places->table.data : nullptr,
                           .positions = places ? integers_of(places->indices) : nullptr,
                           .latest = options.latest ? integers_of(*options.latest) : nullptr,
                           .scale = static_cast<float>(options.scale),
                           .out = out.data});
}

std::int64_t logits_pitch(std::int64_t vocabulary) { return ChooseProblem::pitch_for(vocabulary); }

void softcap(const TensorView& logits, double cap, StreamRef stream) {
  constexpr std::string_view kOp = "softcap";
  check_logits(kOp, logits);
  Call(kOp, "softcap", logits.device, stream)
      .launch(SoftcapProblem{.rows = static_cast<int>(logits.shape[0]),
                             .cols = static_cast<int>(logits.shape[1]),
                             .pitch = logits.strides[0],
                             .cap = static_cast<float>(cap),
                             .logits = static_cast<float*>(logits.data)});
}

void choose_tokens(const TensorView& logits, const Choosing& choosing, StreamRef stream) {
  constexpr std::string_view kOp = "sampling";
  const Argument first{"logits", logits};
  check_logits(kOp, logits);
  const std::int64_t rows = logits.shape[0], vocabulary = logits.shape[1];
  TensorView padded = logits;
  padded.shape[1] = logits_pitch(vocabulary);
  check_dense(kOp, first, {"logits", padded}, DType::Float32, padded.shape, kVectorAlignment);
  const auto& [choosers, positions, latest, chosen] = choosing;
  check_dense(kOp, first, {"choosers", choosers}, DType::Int32, {rows, kChooserWords},
              alignof(Chooser));
  if (positions) check_dense(kOp, first, {"positions", *positions}, DType::Int32, {rows});
  check_dense(kOp, first, {"latest", latest}, DType::Int32, {latest.numel()});
  const Dims ring = chosen.rank() == 2 ? chosen.shape : Dims{1, rows};
  check_dense(kOp, first, {"chosen", chosen}, DType::Int32, {ring[0], std::max(ring[1], rows)});
  Call(kOp, "sample", logits.device, stream)
      .launch(ChooseProblem{.rows = static_cast<int>(rows),
                            .vocabulary = static_cast<int>(vocabulary),
                            .logits = static_cast<float*>(logits.data),
                            .choosers = static_cast<Chooser*>(choosers.data),
                            .positions = positions ? integers_of(*positions) : nullptr,
                            .latest = integers_of(latest),
                            .chosen = integers_of(chosen),
                            .lines = static_cast<int>(ring[0]),
                            .line_length = static_cast<int>(ring[1])});
}

}  // namespace tilewright::ops
