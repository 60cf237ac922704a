// The CPU's kernels for attention.
#pragma once

#include "attention/problem.hpp"

namespace tilewright::cpu {

/// Carries out problem.new_tokens, and leaves the changed queries in q.
void append_tokens(const attn::Problem& problem);

void attend(const attn::Problem& problem);

}  // namespace tilewright::cpu
