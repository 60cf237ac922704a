// The ops of a transformer decoder beside attention. They check their operands, but cannot see the
// values of indices, which are int32.
#pragma once

#include <span>

#include "decoder/sampling_options.hpp"
#include "tilewright/layer_weights.hpp"

namespace tilewright::ops {

/// The rows table[indices] of a contiguous matrix.
struct Lookup {
  const TensorView& table;
  const TensorView& indices;
};

struct EmbedOptions {
  double scale = 1;                ///< of the tokens' rows; it is rounded to their dtype
  const Lookup* places = nullptr;  ///< to be added; a negative index counts as 0
  /// With it, a negative index i of a token stands for latest[~i], which the host need not know.
  const TensorView* latest = nullptr;
};

/// out is [rows, width].
void embed(const Lookup& tokens, const TensorView& out, const EmbedOptions& options,
           StreamRef stream);

/// out (+)= norm(x). Only an RMSNorm can add.
void normalize(const TensorView& x, const Norm& norm, const TensorView& out, bool adds_to_out,
               StreamRef stream);

struct ProjectOptions {
  const Norm* norm = nullptr;           ///< of x
  const LinearWeights* gate = nullptr;  ///< if given, the activation is the gate's
  Activation activation = Activation::None;
  bool adds_to_out = false;  ///< not with a gate
  /// Lets the kernel read the layers' and the norm's weights before the kernels ahead of it have
  /// finished (programmatic dependent launch). Ask for it only if an op that does not prefetch has
  /// been queued since the last one that wrote them.
  bool prefetches = false;
  /// Spreads those reads out, for a kernel ahead that waits on latency and would be held up by
  /// them.
  bool paces = false;
};

/// out (+)= activation(norm(x) @ weight.T + bias), with the results of `layers` side by side. It is
/// one kernel if x has few rows.
void project(const TensorView& x, std::span<const LinearWeights> layers, const TensorView& out,
             const ProjectOptions& options, StreamRef stream);

/// out (+)= the routed experts' mixture for norm(x). `out` may be x. Of the options, it takes only
/// `norm`, `adds_to_out` and `prefetches`.
void mix_experts(const TensorView& x, const ExpertWeights& experts, const TensorView& out,
                 const ProjectOptions& options, StreamRef stream);

/// Throws ValueError, naming `op` and `name`, for a router that mix_experts() cannot run.
void check_routing(std::string_view op, std::string_view name, std::int64_t experts,
                   std::int64_t top_k);

/// Likewise TypeError, for a gate and an up projection that are not stored alike.
void check_expert_formats(std::string_view op, std::string_view name, const ExpertWeights& experts);

/// Each float32 logit s of [rows, vocabulary] becomes cap * tanh(s / cap).
void softcap(const TensorView& logits, double cap, StreamRef stream);

inline constexpr std::int64_t kChooserWords = sizeof(Chooser) / sizeof(std::int32_t);

/// Where the sequences of a step stand, as int32 on the device.
struct Choosing {
  TensorView choosers;                    ///< [rows, kChooserWords]: a Chooser for each
  std::optional<TensorView> positions{};  ///< [rows]: gets the position of each chosen token
  TensorView latest;                      ///< [slots]: gets the tokens, by Chooser::slot
  TensorView chosen;                      ///< [lines, rows or more]: gets them by Chooser::line
};

/// The row stride that choose_tokens() needs of its logits.
std::int64_t logits_pitch(std::int64_t vocabulary);

/// Chooses a token for each row of float32 logits [rows, vocabulary], which it may overwrite.
void choose_tokens(const TensorView& logits, const Choosing& choosing, StreamRef stream);

}  // namespace tilewright::ops
