"""A JAX primitive for a C++ entry. All but its derivatives follows from the op table."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from tilewright import _core, _table
from tilewright._axes import Axes, Term
from tilewright.jax import _sharding, _xla
from tilewright.jax._private import prim_requires_devices_during_lowering
from tilewright.jax._signature import Signature, Value

Arguments = dict[str, Any]
Rule = Callable[..., Any]

_PLATFORMS = ("cpu", "cuda")
# Operands that hold a factorisation, which the kernels both write and read by columns.
_FACTORS = ("h", "r", "L", "LU")
# Operands that do not broadcast against the first.
_PARTS_OF_THE_FIRST = ("tau", "pivots")


def is_operand(parameter: _table.Parameter) -> bool:
    return parameter.annotation.startswith(("ArrayT", "Operand"))


class Kernel:
    """Called like the op, but on JAX arrays, and with its options by position or by name.

    `entry` and `axes` are for an entry that has the op's arguments but other results.
    """

    def __init__(
        self, op: str, entry: str | None = None, axes: _table.AxesRule | None = None
    ) -> None:
        self.entry = entry or op
        self._axes = axes or _table.OPS[op].axes
        parameters = _table.OPS[op].parameters()
        self._defaults = {p.name: None if p.is_required else p.default for p in parameters}
        self._operands = [p.name for p in parameters if is_operand(p)]
        # The op in terms of others, for a vmap over an operand that has no batch axes.
        self.unfused: Rule | None = None

        self._primitive = primitive = Primitive(f"tilewright_{self.entry}")
        primitive.multiple_results = True
        primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
        primitive.def_abstract_eval(self._result_types)
        batching.fancy_primitive_batchers[primitive] = self._batch
        for platform in _PLATFORMS:
            mlir.register_lowering(primitive, self._lower, platform=platform)
        if len(self._operands) > 1:
            prim_requires_devices_during_lowering.add(primitive)

    def __call__(self, *args: Any, column_major: Sequence[str] = _FACTORS, **kwargs: Any) -> Any:
        """`column_major` names the operands that XLA is to lay out so. That never changes a result,
        but saves a copy of one that is a transpose."""
        arguments: Arguments = (
            self._defaults | dict(zip(self._defaults, args, strict=False)) | kwargs
        )
        terms = self._terms(arguments)
        cores = {name: len(term.labels) for name, term in terms.items()}

        # A solver's vectors become matrices: beside vmap's batch axes they could pass for some.
        vector_axis = (-1 if arguments.get("left", True) else -2) if cores.get("b") == 1 else None
        if vector_axis:
            arguments["b"], cores["b"] = jnp.expand_dims(arguments["b"], vector_axis), 2

        batched = [name for name, term in terms.items() if term.batched or name == "b"]
        batch_rank = max(arguments[name].ndim - cores[name] for name in batched)
        for name in batched:
            missing = batch_rank + cores[name] - arguments[name].ndim
            arguments[name] = lax.expand_dims(arguments[name], range(missing))

        first, *others = self._bind(arguments, column_major)
        if vector_axis:
            first = first.squeeze(vector_axis)
        return (first, *others) if others else first

    def jvp(self, rule: Rule) -> Rule:
        """Decorates `rule(*operands, *tangents, **options)`, which returns the results and their
        tangents. An operand that is absent is None, and so is a tangent that is zero."""

        def adapted(primals: Any, tangents: Any, **params: Any) -> Any:
            given, _, options = self._split(params)
            nonzero = [None if isinstance(tangent, ad.Zero) else tangent for tangent in tangents]
            avals = [jax.typeof(x) for x in primals]
            if any(any(aval.sharding.spec) for aval in avals):
                signature = self._signature(avals, params)
                primals, nonzero = (_sharding.gathered(signature, x) for x in (primals, nonzero))
            with jax.numpy_rank_promotion("allow"):
                results, changes = rule(
                    *self._spread(given, primals), *self._spread(given, nonzero), **options
                )
            if not isinstance(results, tuple):
                results, changes = (results,), (changes,)
            return list(results), list(map(_as_tangent, changes, results))

        ad.primitive_jvps[self._primitive] = adapted
        return rule

    def transpose(self, rule: Rule) -> Rule:
        """Decorates `rule(cotangent, *operands, column_major, **options)`, which returns by name
        the cotangents of the operands in which the op is linear. Those are given as placeholders.
        """

        def adapted(cotangents: Any, *operands: Any, **params: Any) -> list[Any]:
            given, column_major, options = self._split(params)
            if isinstance(cotangents[0], ad.Zero):
                return [None] * len(operands)
            found = rule(cotangents[0], *self._spread(given, operands), column_major, **options)
            return [
                _unbroadcast(found[name], x.aval) if ad.is_undefined_primal(x) else None
                for name, x in zip(given, operands, strict=True)
            ]

        ad.primitive_transposes[self._primitive] = adapted
        return rule

    def lower_as(self, rule: Rule, platforms: Sequence[str] = _PLATFORMS) -> None:
        """Compiles `rule(*operands, **options)` in the op's place. Transformations never see its
        steps, which so need not be linear where the op is."""

        def adapted(*operands: Any, **params: Any) -> Any:
            given, _, options = self._split(params)
            with jax.numpy_rank_promotion("allow"):
                return jax.tree.leaves(rule(*self._spread(given, operands), **options))

        for platform in platforms:
            mlir.register_lowering(self._primitive, mlir.lower_fun(adapted), platform=platform)

    # A primitive's parameters are the op's options, and the names of its operands.

    def _bind(self, arguments: Arguments, column_major: Sequence[str]) -> list[Any]:
        given = tuple(name for name in self._operands if arguments[name] is not None)
        results: list[Any] = self._primitive.bind(
            *_sharding.varying_alike([arguments[name] for name in given]),
            given=given,
            column_major=tuple(name for name in given if name in column_major),
            **{name: value for name, value in arguments.items() if name not in self._operands},
        )
        return results

    @staticmethod
    def _split(params: Arguments) -> tuple[tuple[str, ...], tuple[str, ...], Arguments]:
        options = dict(params)
        return options.pop("given"), options.pop("column_major"), options

    def _spread(self, given: Sequence[str], values: Sequence[Any]) -> list[Any]:
        return [dict(zip(given, values, strict=True)).get(name) for name in self._operands]

    def _arguments(self, operands: Sequence[Any], params: Arguments) -> Arguments:
        """In the entry's order."""
        found = params | dict(zip(params["given"], operands, strict=True))
        return {name: found.get(name) for name in self._defaults}

    def _axes_of(self, arguments: Arguments) -> Axes:
        assert self._axes is not None
        return self._axes(**arguments) if callable(self._axes) else self._axes

    def _terms(self, arguments: Arguments) -> dict[str, Term]:
        pairs = zip(self._operands, self._axes_of(arguments).operands, strict=True)
        return {name: term for name, term in pairs if arguments[name] is not None}

    def _signature(self, avals: Sequence[Any], params: Arguments) -> Signature:
        arguments = self._arguments(avals, params)
        axes, terms = self._axes_of(arguments), self._terms(arguments)
        operands = [
            Value.of(term, aval.shape, aval.dtype, name in params["column_major"])
            for (name, term), aval in zip(terms.items(), avals, strict=True)
        ]
        batch = avals[0].shape[: avals[0].ndim - len(axes.operands[0].labels)]
        _, found = _core.dry_run(self.entry, tuple(arguments.values()))
        results = [
            # QR's empty Q gets batch axes too, which vmap and sharding expect of every result.
            Value.of(term, shape if term.batched else batch + shape, dtype, column_major)
            for term, (shape, dtype, column_major) in zip(axes.results, found, strict=True)
        ]
        return Signature(operands, results, len(batch), axes)

    def _result_types(self, *avals: Any, **params: Any) -> list[Any]:
        return _sharding.result_types(self._signature(avals, params), avals)

    def _lower(self, ctx: Any, *operands: Any, **params: Any) -> Any:
        signature = self._signature(ctx.avals_in, params)
        if _sharding.needs_partitioner(signature, ctx):
            call = functools.partial(self._primitive.bind, **params)
            return mlir.lower_fun(_sharding.partitioned(signature, call))(ctx, *operands)
        layouts = [operand.column_major for operand in signature.operands]
        arguments = list(self._arguments(layouts, params).values())
        return _xla.custom_call(ctx, self.entry, signature, arguments, operands)

    def _batch(self, axis: Any, operands: Any, dims: Any, **params: Any) -> Any:
        """One call, in which an operand that is not mapped broadcasts without a copy."""
        given, column_major, options = self._split(params)
        mapped = {name for name, dim in zip(given, dims, strict=True) if dim is not None}
        if not mapped:
            results = self._primitive.bind(*operands, **params)
            return results, [None] * len(results)

        arguments = self._arguments(list(map(_one_example, operands, dims)), params)
        terms = self._terms(arguments)
        if not all(terms[name].batched for name in mapped):
            assert self.unfused is not None
            unfused = jax.vmap(
                functools.partial(self.unfused, **options), self._spread(given, dims)
            )
            results = jax.tree.leaves(unfused(*self._spread(given, operands)))
            return results, [0] * len(results)

        first_and_parts = {given[0], *_PARTS_OF_THE_FIRST}
        if mapped & first_and_parts or all(terms[name].is_addend for name in mapped):
            mapped |= first_and_parts
        for name, x, dim in zip(given, operands, dims, strict=True):
            if name in mapped:
                x = batching.bdim_at_front(x, dim, axis.size, axis.explicit_mesh_axis)
            elif terms[name].batched:
                x = x[None]
            arguments[name] = x
        results = self._bind(arguments, column_major)
        # An `info` describes the matrices alone, which may not be mapped.
        result_dims = [0 if result.shape[0] == axis.size else None for result in results]
        return [
            x if dim == 0 else x[0] for x, dim in zip(results, result_dims, strict=True)
        ], result_dims


def _one_example(x: Any, dim: int | None) -> Any:
    return jax.ShapeDtypeStruct([n for axis, n in enumerate(x.shape) if axis != dim], x.dtype)


def _as_tangent(change: Any, result: Any) -> Any:
    aval = jax.typeof(result)
    if change is None:
        return ad.Zero(aval.to_tangent_aval())
    change, _ = _sharding.varying_alike([change.astype(aval.dtype), result])
    return _sharding.sharded_as(jnp.broadcast_to(change, aval.shape), aval)


def _unbroadcast(cotangent: Any, aval: Any) -> Any:
    axes = [axis for axis, size in enumerate(aval.shape) if size != cotangent.shape[axis]]
    summed = cotangent.sum(axes, keepdims=True) if axes else cotangent
    return _sharding.sharded_as(summed.astype(aval.dtype), aval)
