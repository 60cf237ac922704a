#include "moe/cpu/routing.hpp"

#include <numeric>

#include "cpu/element.hpp"
#include "cpu/parallel.hpp"
#include "formats/fp8/codec.hpp"
#include "gemm/cpu/panel.hpp"
#include "math/activation.hpp"

namespace tilewright::cpu {
namespace {

constexpr std::int64_t kTermsPerThread = 1 << 16;
constexpr std::int64_t kChunkWidth = 256;

// Adds a stretch of one row of `addend` to `sums`, unless it is absent.
template <class Real>
void add_row(const Matrix& addend, DType dtype, std::int64_t row, std::int64_t col,
             std::int64_t count, Real* sums) {
  if (addend.data == nullptr) return;
  Real terms[kChunkWidth];
  load_row({addend.data, dtype, 0, 0, addend.row_stride, addend.col_stride}, row, col, count,
           terms);
  for (std::int64_t index = 0; index < count; ++index) sums[index] += terms[index];
}

template <class Real>
void store_row(const Matrix& out, DType dtype, std::int64_t row, std::int64_t col,
               std::int64_t count, const Real* values) {
  with_floating_type(dtype, [&]<class Out>(Out) {
    Out* first = static_cast<Out*>(out.data) + out.offset(0, 0, row, col);
    for (std::int64_t index = 0; index < count; ++index) {
      first[index * out.col_stride] = static_cast<Out>(values[index]);
    }
  });
}

template <class Real>
void gate_chunk(const GateProblem& problem, std::int64_t expert, std::int64_t row,
                std::int64_t col) {
  const ExpertGate& gate = problem.gate;
  const std::int64_t count = std::min(kChunkWidth, problem.width - col);
  Real* gates = static_cast<Real*>(problem.gates.data) + problem.gates.offset(0, 0, row, col);
  Real* ups = static_cast<Real*>(problem.ups.data) + problem.ups.offset(0, 0, row, col);
  add_row(gate.gate_bias, gate.dtype, expert, col, count, gates);
  add_row(gate.up_bias, gate.dtype, expert, col, count, ups);
  with_activation(problem.activation, [&](auto kind) {
    for (std::int64_t index = 0; index < count; ++index) {
      gate.clamp(gates[index], ups[index]);
      gates[index] = activate<decltype(kind)::value>(gates[index]) * ups[index];
    }
  });
  store_row(problem.out, gate.dtype, row, col, count, gates);
}

template <class Real>
void combine_chunk(const CombineProblem& problem, std::int64_t token, std::int64_t col) {
  const std::int64_t count = std::min(kChunkWidth, problem.width - col);
  const Block results{problem.results.data, problem.dtype, 0, 0, problem.results.row_stride, 1};
  Real sums[kChunkWidth] = {};
  for (std::int64_t choice = 0; choice < problem.routes.top_k; ++choice) {
    const std::int64_t route = token * problem.routes.top_k + choice, row = problem.row_of(route);
    if (row < 0) continue;
    Real terms[kChunkWidth];
    load_row(results, row, col, count, terms);
    add_row(problem.bias, problem.dtype, problem.routes.ids[route], col, count, terms);
    const Real weight = problem.weight(token, choice);
    for (std::int64_t index = 0; index < count; ++index) sums[index] += weight * terms[index];
  }
  add_row(problem.residual, problem.dtype, token, col, count, sums);
  store_row(problem.out, problem.out_dtype, token, col, count, sums);
}

void quantize_route(const QuantizeRoutesProblem& problem, std::int64_t route) {
  constexpr std::int64_t kBlock = QuantizeRoutesProblem::kBlock;
  const Group group = problem.routes[route];
  if (group.rows == 0) return;
  const auto for_each_block = [&](const auto& body) {
    for (std::int64_t col = 0; col < problem.width; col += kBlock) {
      const std::int64_t count = std::min(kBlock, problem.width - col);
      const Matrix& dense = problem.dense;
      float values[kBlock] = {};
      load_row({dense.data, problem.dtype, 0, 0, dense.row_stride, dense.col_stride},
               problem.source_row(route, group), col, count, values);
      body(col, count, values);
    }
  };
  float scale = problem.given_scale(group.matrix);
  if (!problem.is_given && !problem.in_blocks) {
    formats::Magnitude largest = 0;
    for_each_block([&](auto, auto, const auto& values) {
      largest = formats::largest_finite(values, largest);
    });
    scale = fp8::scale_for(largest);
  }
  for_each_block([&](std::int64_t col, std::int64_t count, const auto& values) {
    if (problem.in_blocks) scale = fp8::scale_for(formats::largest_finite(values, 0));
    *problem.scale_at(group, col) = scale;
    std::uint8_t* codes = problem.codes_at(group, col);
    for (std::int64_t index = 0; index < count; ++index)
      codes[index] = fp8::encode_value(values[index], scale);
  });
}

}  // namespace

void run(const QuantizeRoutesProblem& problem) {
  parallel_for(problem.routes.count, ceil_div(kTermsPerThread, problem.width),
               [&](auto begin, auto end) {
                 for (auto route = begin; route < end; ++route) quantize_route(problem, route);
               });
}

void run(const SortProblem& problem) {
  const Routes& routes = problem.routes;
  std::fill_n(problem.rows, routes.experts, 0);
  for (std::int64_t route = 0; route < routes.count(); ++route) {
    const std::int64_t id = routes.ids[route];
    problem.route_rows[route] = routes.is_expert(id) ? problem.rows[id]++ : -1;
  }
  std::exclusive_scan(problem.rows, problem.rows + routes.experts, problem.offsets, 0);
  for (std::int64_t route = 0; route < routes.count(); ++route) {
    std::int32_t& row = problem.route_rows[route];
    if (row < 0) continue;
    row += problem.offsets[routes.ids[route]];
    problem.row_tokens[row] = static_cast<std::int32_t>(route / routes.top_k);
  }
}

void run(const GateProblem& problem) {
  const auto apply = problem.gate.dtype == DType::Float64 ? gate_chunk<double> : gate_chunk<float>;
  for (std::int64_t index = 0; index < problem.groups.count; ++index) {
    const Group group = problem.groups[index];
    parallel_for(group.rows, ceil_div(kTermsPerThread, problem.width), [&](auto begin, auto end) {
      for (auto row = group.offset + begin; row < group.offset + end; ++row) {
        for (std::int64_t col = 0; col < problem.width; col += kChunkWidth) {
          apply(problem, group.matrix, row, col);
        }
      }
    });
  }
}

void run(const CombineProblem& problem) {
  const auto combine =
      problem.dtype == DType::Float64 ? combine_chunk<double> : combine_chunk<float>;
  const std::int64_t grain = ceil_div(kTermsPerThread, problem.width * problem.routes.top_k);
  parallel_for(problem.routes.tokens, grain, [&](auto begin, auto end) {
    for (auto token = begin; token < end; ++token) {
      for (std::int64_t col = 0; col < problem.width; col += kChunkWidth)
        combine(problem, token, col);
    }
  });
}

}  // namespace tilewright::cpu
