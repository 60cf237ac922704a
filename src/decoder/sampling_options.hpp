// What a caller of choose_tokens() shares with its kernels.
#pragma once

#include <cstdint>

namespace tilewright {

/// How a token is chosen. It lives on the device, so that one graph serves every choice.
struct Sampling {
  std::uint64_t seed = 0;
  float temperature = 0;  ///< 0 takes the likeliest token
  float top_p = 1;
  std::int32_t top_k = 0;  ///< 0 for no limit
  float min_p = 0;
  float repetition_penalty = 1;
  std::int32_t unused = 0;  ///< in place of padding, so that equal ones have equal bytes
};

/// The sequence behind one row of logits. choose_tokens() moves it on, so that the next step of the
/// same batch needs nothing from the host.
struct Chooser {
  Sampling sampling;
  std::uint32_t* seen = nullptr;  ///< a bit for each token so far; null with no penalty
  std::int32_t slot = -1;         ///< where its latest token is kept; negative in a row of padding
  std::int32_t position = 0;      ///< of the token to be chosen
  std::int32_t line = 0;          ///< of the ring of chosen tokens
  std::int32_t unused = 0;
};

/// What is chosen for logits with no finite maximum.
inline constexpr int kNoToken = -1;

}  // namespace tilewright
