"""What makes a kernel an op of PyTorch's: a schema, a fake, an autocast rule and a derivative."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from tilewright import _core, _torch_private
from tilewright._axes import Axes
from tilewright._table import Autocast, AxesRule
from tilewright.torch._derivative import DERIVATIVES, with_current_modes
from tilewright.torch._fakes import fake_results
from tilewright.torch._quantized_operands import SCALES, unflattened

_library = torch.library.Library("tilewright", "DEF")

OPS: dict[str, "Op"] = {}


class ShapeError(ValueError, NotImplementedError):
    """A fake's ValueError. Its second base makes torch.compile leave the call to the kernel, which
    raises what an eager call does. Any other error would be wrapped in one of the compiler's."""


class Op:
    """`torch.ops.tilewright.<name>`, and with `out` also `<name>_out`, which takes that first.

    The kernel gets the schema's arguments in order, with quantized operands whole, and then any
    `out`. `axes` gives it a fake and a sharding rule; `fake` is for an op that has none.
    Without a derivative it fails in the backward pass, or with `refuses_gradients` in the call.
    One that `waits` for the device is kept out of the compiler's CUDA graphs.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Any],
        axes: AxesRule | None = None,
        *,
        fake: Callable[..., Any] | None = None,
        autocast: Autocast | None = None,
        refuses_gradients: bool = False,
        out: bool = False,
        waits: bool = False,
    ) -> None:
        name, _, rest = schema.partition("(")
        tags = [torch.Tag.pt2_compliant_tag] + [torch.Tag.cudagraph_unsafe] * waits
        _library.define(schema, tags=tags)
        OPS[name] = self
        self.name = name
        self.overload = getattr(torch.ops.tilewright, name).default
        parsed = _torch_private.schema_of(self.overload)
        self.names = [argument.name for argument in parsed.arguments]
        self._defaults = tuple(argument.default_value for argument in parsed.arguments)
        self.operands = [
            a.name for a in parsed.arguments if str(a.type) in ("Tensor", "Optional[Tensor]")
        ]
        self.result_count = len(parsed.returns)
        self.has_scales = any(name.endswith(SCALES) for name in self.names)
        self._kernel, self._axes, self._fake = kernel, axes, fake
        self._autocast, self._refuses_gradients = autocast, refuses_gradients
        self.is_shardable = axes is not None and not self.has_scales

        torch.library.register_fake(self.overload, self._run_fake, lib=_library)
        self.register("CompositeExplicitAutograd", self._run_kernel)
        self.register("Autograd", self._run_autograd, with_keyset=True)
        if autocast:
            self.register("AutocastCPU", lambda *args: self._run_autocast("cpu", args))
            self.register("AutocastCUDA", lambda *args: self._run_autocast("cuda", args))
        if out:
            kind = "Tensor(a!)[]" if len(parsed.returns) > 1 else "Tensor(a!)"
            into = f"{name}_out({kind} out, {rest.partition(' -> ')[0]} -> ()"
            self._into = Op.writing(
                into, lambda out, *args: kernel(*args, *(out if isinstance(out, list) else [out]))
            )

    @classmethod
    def writing(cls, schema: str, kernel: Callable[..., Any]) -> "Op":
        """An op that writes an argument, which it may then not return."""

        def run(*args: Any) -> None:
            kernel(*args)

        return cls(schema, run, fake=lambda *args: None, refuses_gradients=True)

    def __call__(self, *args: Any) -> Any:
        """Skips the dispatcher if it can."""
        if torch.compiler.is_dynamo_compiling() or _core.needs_dispatcher(args):
            return self.overload(*args)
        # A backward pass may be given wrappers when no transform is active any more.
        if not all(_torch_private.has_storage(x) for x in args if isinstance(x, Tensor)):
            return self.overload(*args)
        return self._run_kernel(*args)

    def dispatch(self, args: list[Any], outs: list[Tensor]) -> Any:
        if not outs:
            return self.overload(*args)
        self._into.overload(outs if len(outs) > 1 else outs[0], *args)
        return tuple(outs) if len(outs) > 1 else outs[0]

    def labelled(self, args: tuple[Any, ...]) -> tuple[Axes, list[Any]]:
        """The axes of a call, and the operands that they describe."""
        assert self._axes is not None
        named = self.named(args)
        axes = self._axes if isinstance(self._axes, Axes) else self._axes(**named)
        return axes, [named[name] for name in self.operands]

    def register(self, key: str, function: Callable[..., Any], with_keyset: bool = False) -> None:
        untraced = _torch_private.untraced(lambda *args: function(*args))  # not a bound method
        _library.impl(self.name, untraced, key, with_keyset=with_keyset)

    def complete(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The dispatcher leaves out trailing arguments that have their default values."""
        return args + self._defaults[len(args) :]

    def named(self, args: tuple[Any, ...]) -> dict[str, Any]:
        return unflattened(dict(zip(self.names, self.complete(args), strict=True)))

    def _run_kernel(self, *args: Any) -> Any:
        if self.has_scales:
            return self._kernel(*self.named(args).values())
        return self._kernel(*self.complete(args))

    def _run_fake(self, *args: Any) -> Any:
        try:
            self._check_one_device(args)
            if self._fake is not None:
                return self._fake(*self.complete(args))
            dtype = next((value for value in args if isinstance(value, torch.dtype)), None)
            return fake_results(self.name, *self.labelled(args), dtype)
        except ValueError as error:
            raise ShapeError(str(error)) from None

    def _check_one_device(self, args: tuple[Any, ...]) -> None:
        (first_name, first), *others = self._tensors(args)
        for name, tensor in others:
            if tensor.device != first.device:
                raise ValueError(
                    f"{self.name}: {name} is on {tensor.device} but {first_name} is on "
                    f"{first.device}; expected one device"
                )

    def _run_autocast(self, device: str, args: tuple[Any, ...]) -> Any:
        named = dict(zip(self.names, args, strict=False))
        # A precision is a way to multiply float32, and we never give less than was asked for.
        lower = self._autocast == "lower" and named.get("precision") is None
        dtype = torch.get_autocast_dtype(device) if lower else torch.float32
        # A float32 residual stream stays float32, as it does when PyTorch adds to it.
        residual = named.get("residual")
        adds_later = _is_castable(residual) and lower and named["residual"].dtype is not dtype
        if adds_later:
            named["residual"] = None
        with _torch_private.without_autocast():
            for name, value in named.items():
                if _is_castable(value) and name != "expert_weights":
                    named[name] = value.to(dtype)
            result = self.overload(*named.values())
        return result + residual if adds_later else result

    def _run_autograd(self, keys: Any, *args: Any) -> Any:
        def below_autograd() -> Any:
            with _torch_private.below_autograd():
                return self.overload.redispatch(keys & _torch_private.keys_below_autograd, *args)

        needs_gradient = torch.is_grad_enabled() and _torch_private.any_requires_grad(*args)
        duals = self._with_tangents(args)
        if not (needs_gradient or duals):
            return below_autograd()
        derivative = DERIVATIVES.get(self.name)
        if self.has_scales:  # which have no derivatives
            wanted = duals + [name for name, tensor in self._tensors(args) if tensor.requires_grad]
            derivative = None if any(name.endswith(SCALES) for name in wanted) else derivative
        if derivative and derivative.covers(args):
            results = derivative.record(self.complete(args), bool(duals))
            if isinstance(results, Tensor):
                return results
            return results[0] if self.result_count == 1 else results[: self.result_count]
        if duals:
            raise RuntimeError(
                f"{self.name}: {duals[0]} has a forward-mode tangent, which this op does not "
                f"propagate; pass {duals[0]}.detach()"
            )
        if self._refuses_gradients:
            name = next(name for name, tensor in self._tensors(args) if tensor.requires_grad)
            raise RuntimeError(
                f"{self.name}: {name} requires a gradient, which this op does not compute; "
                f"call it under torch.no_grad(), or pass {name}.detach()"
            )
        wanting = [tensor for _, tensor in self._tensors(args) if tensor.requires_grad]
        run = with_current_modes(below_autograd)
        return _torch_private.apply_at_this_level(_NoGradient, self.name, run, *wanting)

    def _with_tangents(self, args: tuple[Any, ...]) -> list[str]:
        if not _torch_private.may_have_tangents():
            return []
        unpack = _torch_private.primal_and_tangent
        return [name for name, tensor in self._tensors(args) if unpack(tensor)[1] is not None]

    def _tensors(self, args: tuple[Any, ...]) -> Iterator[tuple[str, Tensor]]:
        for name, value in zip(self.names, args, strict=False):
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Tensor):
                    yield name, item


def alias(schema: str, function: Callable[..., Any]) -> None:
    """An op that stands for a call of others, and has their rules."""
    _library.define(schema, tags=torch.Tag.pt2_compliant_tag)
    _library.impl(schema.partition("(")[0], function, "CompositeImplicitAutograd")


def _is_castable(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in (
        torch.float32,
        torch.float16,
        torch.bfloat16,
    )


def _refuse_gradient(grad: Tensor, what: str, *unused: Any) -> Tensor:
    raise RuntimeError(
        f"{what} has no gradient, but a backward pass needs one; "
        "call it under torch.no_grad(), or detach its inputs"
    )


# An op, so that a compiled function fails when its backward pass is run, not when that is traced.
missing_gradient = Op(
    "_missing_gradient(Tensor grad, str what, SymInt[] shape, ScalarType dtype) -> Tensor",
    _refuse_gradient,
    fake=lambda grad, what, shape, dtype: grad.new_empty(shape, dtype=dtype),
    refuses_gradients=True,
)


class _NoGradient(_torch_private.SingleLevelFunction):
    """The results of a function of `tensors`, through which a backward pass is an error."""

    @staticmethod
    def forward(ctx: Any, what: str, function: Callable[[], Any], *tensors: Tensor) -> Any:
        ctx.what, ctx.inputs = what, [(tensor.shape, tensor.dtype) for tensor in tensors]
        return function()

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *others: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(missing_gradient(grad.detach(), ctx.what, *x) for x in ctx.inputs)
