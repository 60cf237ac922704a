"""How a call is split among devices, from its op's `Axes`.

JAX has three modes. With explicit axes a result's sharding is part of its type. Under shard_map a
call is already local. With automatic axes the compiler chooses, by the rule that it is given.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.mlir.dialects import sdy
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

from tilewright.jax._signature import Label, Signature, Value

_MeshAxes = dict[Label | None, tuple[Any, ...]]


def _mesh_axes(
    signature: Signature, mesh: Any, shardings: Sequence[tuple[Value, Any]]
) -> _MeshAxes:
    """What splits each label. The first of the shardings to claim a label or a mesh axis has it."""
    sizes: dict[Any, int] = signature.splittable()
    chosen: _MeshAxes = {}
    for value, sharding in shardings:
        for label, entry in zip(value.labels, getattr(sharding, "spec", ()), strict=False):
            axes = entry if isinstance(entry, tuple) else (entry,)
            if entry is None or label in chosen or label not in sizes:
                continue
            is_free = not any(axis in taken for taken in chosen.values() for axis in axes)
            if is_free and sizes[label] % math.prod(mesh.shape[axis] for axis in axes) == 0:
                chosen[label] = axes
    return chosen


def _sharding(value: Value, mesh: Any, chosen: _MeshAxes) -> Any:
    return NamedSharding(mesh, PartitionSpec(*(chosen.get(label) for label in value.labels)))


def result_types(signature: Signature, operands: Sequence[Any]) -> list[Any]:
    """The results' abstract values. An axis that cannot be split is gathered."""
    like = next((aval for aval in operands if not aval.sharding.mesh.empty), operands[0])
    mesh = like.sharding.mesh
    pairs = zip(signature.operands, (aval.sharding for aval in operands), strict=True)
    chosen = _mesh_axes(signature, mesh, list(pairs))
    return [
        like.update(
            shape=result.shape,
            dtype=jax.dtypes.canonicalize_dtype(result.dtype),
            weak_type=False,
            sharding=_sharding(result, mesh, chosen),
        )
        for result in signature.results
    ]


def varying_alike(operands: Sequence[Any]) -> list[Any]:
    """Under shard_map, each varies along the mesh axes that any does. That sums gradients."""
    own = [jax.typeof(x).manual_axis_type.varying for x in operands]
    every = frozenset().union(*own)
    return [
        x if axes == every else lax.pcast(x, tuple(sorted(every - axes)), to="varying")
        for x, axes in zip(operands, own, strict=True)
    ]


def sharded_as(x: Any, aval: Any) -> Any:
    """With explicit axes, a tangent must be sharded as its primal is."""
    if jax.typeof(x).sharding.spec == aval.sharding.spec:
        return x
    mesh = jax.typeof(x).sharding.mesh if aval.sharding.mesh.empty else aval.sharding.mesh
    return jax.sharding.reshard(x, NamedSharding(mesh, aval.sharding.spec))


def gathered(signature: Signature, operands: Sequence[Any]) -> list[Any]:
    """With explicit axes, whole along those that the call cannot split. Any may be None."""

    def whole(value: Value, x: Any) -> Any:
        sharding = jax.typeof(x).sharding
        pairs = zip(value.labels, sharding.spec, strict=True)
        spec = [entry if label in signature.splittable() else None for label, entry in pairs]
        return jax.sharding.reshard(x, NamedSharding(sharding.mesh, PartitionSpec(*spec)))

    return [
        x if x is None or not any(jax.typeof(x).sharding.spec) else whole(value, x)
        for value, x in zip(signature.operands, operands, strict=True)
    ]


def folded(x: Any, batch_axes: Sequence[int]) -> Any:
    """Matrices with those batch axes merged into their rows, and left as axes of one element."""
    rows = x.ndim - 2
    merged, sharding = [*batch_axes, rows], jax.typeof(x).sharding
    shape, spec = list(x.shape), list(sharding.spec)
    for axis in batch_axes:
        shape[axis], spec[axis] = 1, None
    shape[rows] = math.prod(x.shape[axis] for axis in merged)
    spec[rows] = tuple(jax.tree.leaves([sharding.spec[axis] for axis in merged])) or None
    moved = jnp.moveaxis(x, merged, range(rows - len(batch_axes), rows + 1))
    wanted = NamedSharding(sharding.mesh, PartitionSpec(*spec)) if any(spec) else None
    return lax.reshape(moved, shape, out_sharding=wanted)


def _factors(signature: Signature, labels: Sequence[Label]) -> tuple[list[list[int]], list[int]]:
    """Shardy's numbers for the axes of each operand and result, and the size of each number.

    The labels come first. Every other axis is a factor by itself, so no sharding spreads along it.
    """
    sizes = [signature.splittable().get(label, 1) for label in labels]
    numbers: list[list[int]] = []
    for value in (*signature.operands, *signature.results):
        numbers.append([])
        for label, size in zip(value.labels, value.shape, strict=True):
            numbers[-1].append(labels.index(label) if label in labels else len(sizes))
            if label not in labels:
                sizes.append(size)
    return numbers, sizes


def batch_attributes(signature: Signature) -> dict[str, Any]:
    """What lets XLA split a custom call along the leading axes that all its operands have."""
    rank = signature.common_batch_rank()
    labels = [label for label in signature.splittable() if label in range(rank)]
    if not labels:
        return {}
    numbers, sizes = _factors(signature, labels)
    tensors = [
        sdy.TensorMappingAttr.get([sdy.DimMappingAttr.get([number]) for number in value])
        for value in numbers
    ]
    count = len(signature.operands)
    return {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(rank)}),
        "sdy.sharding_rule": sdy.OpShardingRuleAttr.get(
            sizes, tensors[:count], tensors[count:], is_custom=True
        ),
    }


def device_count(ctx: Any) -> int:
    """Over which the compiler may split a call. Under shard_map it is already local."""
    count: int = getattr(ctx.module_context.axis_context, "num_devices", 1)
    return count


def needs_partitioner(signature: Signature, ctx: Any) -> bool:
    """Whether there are several devices, and more ways to split the call than XLA knows."""
    context = ctx.module_context.axis_context
    return (
        device_count(ctx) > 1
        and context.device_assignment is not None
        and context.abstract_mesh is not None
        and any(
            label not in range(signature.common_batch_rank()) for label in signature.splittable()
        )
    )


def partitioned(signature: Signature, call: Callable[..., Sequence[Any]]) -> Any:
    """`call`, which each device runs on its own shards once the compiler has chosen them."""

    has_x64 = jax.config.jax_enable_x64  # the compiler's thread would not know

    def partition(mesh: Any, operands: Sequence[Any], results: Sequence[Any]) -> Any:
        values = zip((*signature.results, *signature.operands), (*results, *operands), strict=True)
        chosen = _mesh_axes(signature, mesh, [(value, x.sharding) for value, x in values])
        summed = tuple(axis for label in signature.summed() for axis in chosen.get(label, ()))

        @jax.enable_x64(has_x64)
        def on_shards(*shards: Any) -> list[Any]:
            if not summed:
                return list(call(*shards))
            parts = (
                jnp.where(lax.axis_index(summed) == 0, shard, 0) if value.is_addend else shard
                for value, shard in zip(signature.operands, shards, strict=True)
            )
            return [lax.psum(result, summed) for result in call(*parts)]

        return (
            mesh,
            on_shards,
            [_sharding(value, mesh, chosen) for value in signature.results],
            tuple(_sharding(value, mesh, chosen) for value in signature.operands),
        )

    labels = list(signature.splittable())
    terms = [" ".join(f"f{n}" for n in value) for value in _factors(signature, labels)[0]]
    count = len(signature.operands)
    function = custom_partitioning(lambda *operands: list(call(*operands)))
    function.def_partition(
        partition,
        sharding_rule=f"{', '.join(terms[:count])} -> {', '.join(terms[count:])}",
        reduction_factors=tuple(f"f{labels.index(label)}" for label in signature.summed()),
    )
    return function
