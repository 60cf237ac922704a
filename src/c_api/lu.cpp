// The C form of lu.hpp.
#include "tilewright/lu.hpp"

#include "c_api/guard.hpp"

using tilewright::c_api::Arguments;
using tilewright::c_api::guard;

int tw_lu_factor(const tw_tensor* a, const tw_tensor* lu, const tw_tensor* pivots,
                 const tw_tensor* info, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    lu_factor_ex(in.tensor("a", a), in.tensor("lu", lu), in.tensor("pivots", pivots),
                 in.tensor("info", info), stream);
  });
}

int tw_lu_solve(const tw_tensor* lu, const tw_tensor* pivots, const tw_tensor* b,
                const tw_tensor* out, int left, int adjoint, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    lu_solve(in.tensor("lu", lu), in.tensor("pivots", pivots), in.tensor("b", b),
             in.tensor("out", out), {left != 0, adjoint != 0}, stream);
  });
}

int tw_solve(const tw_tensor* a, const tw_tensor* b, const tw_tensor* out, const tw_tensor* info,
             int left, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    solve_ex(in.tensor("a", a), in.tensor("b", b), in.tensor("out", out), in.tensor("info", info),
             {left != 0}, stream);
  });
}

int tw_inv(const tw_tensor* a, const tw_tensor* out, const tw_tensor* info, void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    inv_ex(in.tensor("a", a), in.tensor("out", out), in.tensor("info", info), stream);
  });
}

int tw_det(const tw_tensor* a, const tw_tensor* out, void* stream) {
  return guard(__func__,
               [&](const Arguments& in) { det(in.tensor("a", a), in.tensor("out", out), stream); });
}

int tw_slogdet(const tw_tensor* a, const tw_tensor* sign, const tw_tensor* logabsdet,
               void* stream) {
  return guard(__func__, [&](const Arguments& in) {
    slogdet(in.tensor("a", a), in.tensor("sign", sign), in.tensor("logabsdet", logabsdet), stream);
  });
}
