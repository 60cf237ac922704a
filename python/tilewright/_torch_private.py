"""The private names of PyTorch's that the package and its bindings call.

One that a version lacks is None. The bindings then take a slower path, and `tilewright.torch` needs
only those that PyTorch has had since 2.9.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import torch


def _find(path: str) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), torch)


# Quick allocation and version counting, for the bindings.
current_gpu = _find("_C._cuda_getDevice")
empty_on_gpu = _find("_C._dynamo.guards._empty_strided_cuda")
empty_on_cpu = _find("_C._dynamo.guards._empty_strided_cpu")
increment_versions = _find("_C._increment_version")

# The attribute of torch.autograd.forward_ad that is -1 outside `dual_level`.
FORWARD_AD_LEVEL = "_current_level"

in_func_transform = _find("_C._are_functorch_transforms_active")

# If any of these returns true, something wants to see each op.
WATCHERS = (
    _find("_C._is_any_autocast_enabled"),
    _find("_C._len_torch_dispatch_stack"),
    _find("_C._is_tracing"),
    in_func_transform,
)

any_requires_grad = _find("_C._any_requires_grad")
below_autograd = _find("_C._AutoDispatchBelowADInplaceOrView")
keys_below_autograd = _find("_C._after_ADInplaceOrView_keyset")
without_autocast = _find("_C._DisableAutocast")
check_value = _find("_check_value")  # on symbolic sizes, it defers what it cannot decide
untraced = _find("_disable_dynamo")  # unlike torch.compiler.disable, it does not import Dynamo
det_and_factors = _find("ops.aten._linalg_det")
check_infos = _find("ops.aten._linalg_check_errors")  # raises LinAlgError, in PyTorch's words

SingleLevelFunction = _find("autograd.function._SingleLevelFunction")  # see `apply_at_this_level`
has_storage = _find("_C._has_storage")  # which the wrappers of torch.func and of vmap lack
forward_mode_is_on = _find("_C._is_fwd_grad_enabled")

# torch.vmap's wrappers.
vmap_level = _find("_C._functorch.current_level")
unwrap_mapped = _find("_C._functorch._unwrap_batched")
wrap_mapped = _find("_C._functorch._add_batch_dim")

# Those of the older vmap, under `jacobian(vectorize=True)` and `is_grads_batched`.
is_legacy_mapped = _find("_C._functorch.is_legacy_batchedtensor")
unwrap_legacy_mapped = _find("_remove_batch_dim")
wrap_legacy_mapped = _find("_add_batch_dim")


def is_below_autograd() -> Any:
    key = torch._C.DispatchKey.AutogradFunctionality
    return torch._C._dispatch_tls_is_dispatch_key_excluded(key)


@functools.cache
def key_set(key: str) -> Any:
    return torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))


def below_vmap() -> Any:
    return torch._C._ExcludeDispatchKeyGuard(key_set("FuncTorchBatched"))


def has_symbolic_sizes(tensor: Any) -> bool:
    if not torch.compiler.is_compiling():
        return False
    return not all(torch.fx.experimental.symbolic_shapes.has_static_value(n) for n in tensor.shape)


def may_have_tangents() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0 or in_func_transform())


def forward_mode(on: bool) -> Any:
    """A context, as `torch.set_grad_enabled` is for reverse mode."""
    return torch.autograd.forward_ad._set_fwd_grad_enabled(on)


def primal_and_tangent(tensor: Any) -> Any:
    return torch._unpack_dual(tensor, 0)


def apply_at_this_level(function: Any, *args: Any) -> Any:
    """For an Autograd kernel, which torch.func calls once for each transform."""
    if not in_func_transform():
        return function.apply(*args)
    with torch._functorch.utils.enable_single_level_autograd_function():
        return function.apply(*args)


def never_trace(function: Any) -> None:
    """Like `untraced`, but in place, so it adds nothing to a call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def has_known_layouts() -> bool:
    """Those of python/bindings/torch_abi.hpp. Compare its headers before raising the bound."""
    return tuple(map(int, torch.__version__.split(".")[:2])) <= (2, 16)


def address_of(symbol: str) -> int | None:
    return ctypes.cast(ctypes.CDLL(torch._C.__file__)[symbol], ctypes.c_void_p).value


def key_number(key: str) -> int:
    return int(getattr(torch._C.DispatchKey, key))


def destroy_library(library: Any) -> None:
    library._destroy()


def schema_of(overload: Any) -> Any:
    return overload._schema


def has_registered_hooks(module: Any) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def take_saved_tensors(ctx: Any) -> tuple[Any, ...]:
    """Unless the graph is retained, each is then freed as soon as the caller is done with it."""
    saved: tuple[Any, ...] = ctx.saved_tensors
    ctx.maybe_clear_saved_tensors()
    return saved


def cache_shardings_by_every_argument(overload: Any) -> None:
    """DTensor's cache would ignore options that are not integers, such as QR's mode."""
    propagator = torch.distributed.tensor.DTensor._op_dispatcher.sharding_propagator
    propagator.op_to_schema_info[overload].static_argnum = 0
