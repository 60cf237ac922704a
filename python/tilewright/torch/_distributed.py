"""Spreading layers over the processes of torch.distributed."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tilewright._torch_private import untraced
from tilewright.torch._modules import GatedMLP, Linear, is_bare
from tilewright.torch._moe import ExpertBank

if dist.is_available():
    from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

    from tilewright.torch import _sharding  # noqa: F401

# The axis of each weight that is the MLP's intermediate one.
_SPLIT_AXES = {"gate_proj": 0, "up_proj": 0, "down_proj": 1}


def _modules_of(function: str, model: nn.Module, kind: type, called: str) -> list[Any]:
    found = [module for module in model.modules() if isinstance(module, kind)]
    if not found:
        raise ValueError(f"{function}: the model has no {called}; call replace_mlps on it first")
    return found


def tensor_parallel(model: nn.Module, mesh: Any) -> nn.Module:
    """Splits each GatedMLP in `model` along its intermediate axis, over a 1-D DeviceMesh.

    The weights become new parameters, DTensors with rank 0's values, so make the optimiser
    afterwards. Every rank gives the same input and gets the whole result, by an all-reduce in each
    pass. Returns `model`.
    """
    if mesh.ndim != 1:
        raise ValueError(f"tensor_parallel: mesh has {mesh.ndim} axes; expected one, as mesh['tp']")
    mlps = _modules_of("tensor_parallel", model, GatedMLP, "GatedMLP")
    for mlp in mlps:
        for name in _SPLIT_AXES:
            layer = getattr(mlp, name)
            if not is_bare(layer, Linear, nn.Linear) or isinstance(layer.weight, DTensor):
                raise ValueError(
                    f"tensor_parallel: a {name} is quantized, wrapped or already split; "
                    "expected a plain Linear"
                )

    def replicate(mlp: nn.Module, args: Any, options: Any) -> tuple[Any, Any]:
        x = args[0] if args else options["x"]
        if not torch.is_grad_enabled():
            x = x.detach()  # from_local would, by an op that has no rule in inference mode
        return (DTensor.from_local(x, mesh, [Replicate()], run_check=False),), {}

    for mlp in mlps:
        for name, axis in _SPLIT_AXES.items():
            layer = getattr(mlp, name)
            shards = distribute_tensor(layer.weight.detach(), mesh, [Shard(axis)])
            layer.weight = nn.Parameter(shards, layer.weight.requires_grad)
        mlp.register_forward_pre_hook(replicate, with_kwargs=True)
        mlp.register_forward_hook(lambda mlp, args, partial_sums: partial_sums.full_tensor())
    return model


def expert_parallel(model: nn.Module, group: Any = None) -> nn.Module:
    """Keeps only this rank's share of each bank of experts in `model`, and returns `model`.

    Every rank must hold the same weights beforehand, dense or quantized, and its state dict is then
    its own slice. Each gives tokens of its own, which an all-to-all takes once to each rank that
    has any of their experts. The host waits for the counts, so the layer breaks a compiled graph.

    The ranks must call the layers together, in the backward pass too. An expert's gradient is the
    sum over all ranks' tokens.
    """
    ranks, rank = dist.get_world_size(group), dist.get_rank(group)
    banks = _modules_of("expert_parallel", model, ExpertBank, "MoE or Experts")
    for bank in banks:
        if bank.exchange is not None:
            raise ValueError("expert_parallel: the experts are already split")
        if bank.num_experts < ranks:
            raise ValueError(
                f"expert_parallel: {bank.num_experts} experts for {ranks} ranks; "
                "expected at least one for each"
            )
    for bank in banks:
        bounds = [bank.num_experts * index // ranks for index in range(ranks + 1)]
        bank.local = slice(bounds[rank], bounds[rank + 1])
        for tensor in (*bank.parameters(), *bank.buffers()):
            if len(tensor) == bank.num_experts:  # unless another bank shares it, and came first
                tensor.data = tensor.data[bank.local].clone()
        bank.exchange = _Exchange(group, bounds)
    return model


class _Exchange:
    """Sends a token once to each rank that has any of its experts, and adds up what comes back."""

    def __init__(self, group: Any, bounds: list[int]) -> None:
        self._group = group
        self._bounds = bounds  # rank r has the experts from bounds[r] up to bounds[r + 1]

    @untraced  # the host has to learn how many tokens go where
    def __call__(self, bank: ExpertBank, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        ids = ids.long()
        bounds = ids.new_tensor(self._bounds).view(-1, 1, 1)
        wanted = ((ids >= bounds[:-1]) & (ids < bounds[1:])).any(-1)  # [rank, token]
        tokens = wanted.nonzero()[:, 1]
        counts = wanted.sum(1)
        sent, received = torch.stack([counts, self._all_to_all(counts)]).tolist()

        # The ids of other ranks' experts fall out of range here, and so add nothing.
        rows, ids, weights = (
            self._all_to_all(t[tokens], sent, received) for t in (x, ids, weights)
        )
        sums = bank.run_local(rows, ids - bank.local.start, weights)
        sums = self._all_to_all(sums, received, sent)

        # Rank by rank, so that no token is added to twice at once and the order is fixed.
        total = x.new_zeros(x.shape, dtype=torch.promote_types(sums.dtype, torch.float32))
        for their_tokens, their_sums in zip(tokens.split(sent), sums.split(sent), strict=True):
            total.index_add_(0, their_tokens, their_sums.to(total.dtype))
        return total.to(sums.dtype)

    def _all_to_all(
        self, rows: Tensor, sent: list[int] | None = None, received: list[int] | None = None
    ) -> Tensor:
        return _AllToAll.apply(rows, sent, received, self._group)


class _AllToAll(torch.autograd.Function):
    """Gradients go back the way that their rows came."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, sent: Any, received: Any, group: Any) -> Tensor:
        ctx.way_back = received, sent, group
        count = len(rows) if received is None else sum(received)
        arrived = rows.new_empty((count, *rows.shape[1:]))
        dist.all_to_all_single(arrived, rows.contiguous(), received, sent, group)
        return arrived

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _AllToAll.apply(grad, *ctx.way_back), None, None, None
