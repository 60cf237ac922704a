"""What each process of test_distributed.py runs. Usage: DEVICE RANK RANKS FOLDER

Every rank draws the same data, and compares its distributed result with its own undivided one.
"""

import copy
import datetime
import json
import sys
import traceback
from pathlib import Path

import pytest

import tilewright as tw
from torch_support import assert_near, compiled, randn, torch, twt

dist = torch.distributed
dtensor = pytest.importorskip("torch.distributed.tensor")
Replicate, Shard = dtensor.Replicate, dtensor.Shard


def spread(tensor, mesh, axis=None):
    placement = Replicate() if axis is None else Shard(axis)
    shards = dtensor.distribute_tensor(tensor.detach(), mesh, [placement])
    return shards.requires_grad_(tensor.requires_grad)


def tensor_parallel_mlp(mesh):
    whole = twt.GatedMLP(16, 37, "gelu_tanh").to(mesh.device_type)
    split = twt.tensor_parallel(copy.deepcopy(whole), mesh)
    x, grad = (randn(3, 5, 16, device=mesh.device_type, grad=True) for _ in range(2))
    expected = torch.autograd.grad(whole(x), [x, *whole.parameters()], grad)
    with dtensor.debug.CommDebugMode() as collectives:
        result = split(x)
        result.backward(grad)
    grads = [weight.grad for weight in split.parameters()]
    assert collectives.get_total_counts() <= 2
    assert [g.placements for g in grads] == [w.placements for w in split.parameters()]

    assert_near(result, whole(x), 1e-6)
    for ours, theirs in zip([x.grad, *(g.full_tensor() for g in grads)], expected, strict=True):
        assert_near(ours, theirs, 1e-6)
    with torch.inference_mode():
        assert_near(split(x=x), whole(x), 1e-6)


def compiled_tensor_parallel_mlp(mesh):
    whole = twt.GatedMLP(16, 40).to(mesh.device_type)
    split = compiled(twt.tensor_parallel(copy.deepcopy(whole), mesh))
    x = randn(6, 16, device=mesh.device_type, grad=True)
    results = split(x), whole(x)
    assert_near(*results, 1e-6)
    assert_near(*(torch.autograd.grad(y, x, x)[0] for y in results), 1e-6)


def pytorchs_own_tensor_parallel_plan(mesh):
    from torch.distributed.tensor import parallel

    whole = twt.GatedMLP(16, 40).to(mesh.device_type)
    plan = {"gate_proj": parallel.ColwiseParallel(), "up_proj": parallel.ColwiseParallel()}
    plan["down_proj"] = parallel.RowwiseParallel()
    x = randn(6, 16, device=mesh.device_type)
    assert_near(parallel.parallelize_module(copy.deepcopy(whole), mesh, plan)(x), whole(x), 1e-6)


def products_of_any_placements(mesh):
    def layer(x, weight, bias, residual):
        return tw.linear(x, weight, bias, activation="silu", residual=residual)

    x, weight = (4, 6, 8), (10, 8)
    for function, shapes, choices in [
        (tw.matmul, [x, (1, 8, 5)], [(0, None), (1, None), (None, 2), (2, 1), (1, 2)]),
        (tw.matmul, [(8,), (4, 8, 5)], [(0, 1), (None, 0)]),
        (tw.matmul, [x, (8,)], [(2, 0), (1, None)]),
        (tw.linear, [x, weight, (10,)], [(0, None, None), (None, 0, 0), (2, 1, None)]),
        (layer, [x, weight, (10,), (6, 1)], [(1, None, None, 0), (None, 0, 0, None), (2, 1, 0, 0)]),
        (tw.swiglu, [x, weight, weight], [(0, None, None), (None, 0, 0), (2, 1, 1)]),
    ]:
        inputs = [randn(*shape, device=mesh.device_type, grad=True) for shape in shapes]
        result = function(*inputs)
        expected = [result, *torch.autograd.grad(result.square().sum(), inputs)]
        for axes in choices:
            shards = [spread(t, mesh, axis) for t, axis in zip(inputs, axes, strict=True)]
            result = function(*shards).full_tensor()
            grads = torch.autograd.grad(result.square().sum(), shards)
            for ours, theirs in zip(
                [result, *(g.full_tensor() for g in grads)], expected, strict=True
            ):
                assert_near(ours, theirs, 2e-6)


def linalg_over_the_batch(mesh):
    a, b = (randn(5, 7, n, device=mesh.device_type, dtype=torch.float64, grad=True) for n in (4, 2))
    linalg, shards = tw.linalg, (spread(a, mesh, 0), spread(b, mesh, 0))

    def without_gradients(a, b):
        square = a[:, :4]
        return [
            *(*linalg.geqrf(a), *linalg.qr(a, "complete"), linalg.matrix_rank(a)),
            *(*linalg.lu_factor_ex(a)[1:], linalg.cholesky_ex(square).info),
            *(linalg.solve_ex(square, square).info, linalg.inv_ex(square).info),
        ]

    def with_gradients(a, b):
        square, sides, tau = a[:, :4], b[:, :4], b[:, :4, 0]
        (q, r), (u, s, vh), (w, v) = linalg.qr(a), linalg.svd(a, False), linalg.eigh(square)
        factor, (lu, pivots) = linalg.cholesky(tw.matmul(a.mT, a)), linalg.lu_factor(square)
        return [
            *(q, r, linalg.qr(a, "r").R, *linalg.qr(a.mT)),
            *(linalg.householder_product(a, tau), linalg.ormqr(a, tau, b)),
            linalg.solve_triangular(r, sides, upper=True),
            *(linalg.lstsq(a, b), linalg.lstsq(a, b[..., 0])),
            *(w, v * v, linalg.eigvalsh(square, "U"), u * u, s, vh * vh, linalg.svdvals(a)),
            *(*linalg.polar(a), linalg.pinv(a), linalg.spd_power(square, 2)),
            *(factor, linalg.cholesky_solve(sides, factor), linalg.cholesky_inverse(factor)),
            *(lu, linalg.lu_factor_ex(a).LU, linalg.lu_solve(lu, pivots, sides)),
            *(linalg.solve(square, sides), linalg.solve_ex(square, tau).result),
            *(linalg.inv(square), linalg.det(square), *linalg.slogdet(square)),
        ]

    def everything(a, b):
        results = with_gradients(a, b)
        gradients = torch.autograd.grad(results, (a, b), [x.detach() for x in results])
        return [*results, *gradients, *without_gradients(a, b)]

    with dtensor.debug.CommDebugMode() as collectives:
        results = everything(*shards)
    assert collectives.get_total_counts() == 0
    for ours, theirs in zip(results, everything(a, b), strict=True):
        assert ours.placements == (Shard(0),) or mesh.size() == 1
        assert_near(ours.full_tensor(), theirs, 1e-10)

    (grad,) = torch.autograd.grad(linalg.qr(shards[0]).Q.full_tensor().sum(), shards[0])
    assert_near(grad.full_tensor(), torch.autograd.grad(linalg.qr(a).Q.sum(), a)[0], 1e-10)
    assert_near(linalg.qr(spread(a, mesh, 1)).R.full_tensor(), linalg.qr(a).R, 1e-10)


def expert_parallel_moe(mesh):
    device, rank = mesh.device_type, dist.get_rank()
    for quantize, dtype, tolerance in [(False, torch.float32, 1e-6), (True, torch.float16, 1e-3)]:
        whole = twt.MoE(32, 16, 5, 2, device=device, dtype=dtype).eval()
        twt.replace_mlps(whole, quantize=quantize)
        split = twt.expert_parallel(copy.deepcopy(whole))
        assert len(split.experts.weights()[0]) == ([2, 3][rank] if mesh.size() == 2 else 5)
        for counts in [(7, 12), (3, 0)]:
            x = [randn(count, 32, device=device, dtype=dtype) for count in counts][rank]
            assert_near(split(x), whole(x), tolerance)

        # No token for the second rank, and ids that are no rank's.
        x, ids = randn(3, 32, device=device, dtype=dtype), [[0, 1], [-1, 5], [1, 1]]
        routing = torch.tensor(ids, device=device), randn(3, 2, device=device, grad=True)
        result = split.experts(x, *routing)
        assert_near(result, whole.experts(x, *routing), tolerance)

        # Each rank has the same tokens, so an expert's gradient is that many times the whole one's.
        for module in (whole, split):
            trained = [x.requires_grad_(), routing[1], *module.experts.parameters()]
            loss = module.experts(x, *routing).float().square().sum()
            module.found = torch.autograd.grad(loss, trained)
        banks = [mesh.size() * bank[split.experts.local] for bank in whole.found[2:]]
        for ours, theirs in zip(split.found, [*whole.found[:2], *banks], strict=True):
            assert_near(ours, theirs, 4 * tolerance)


def a_split_bank_loads_its_own_experts(mesh):
    whole = twt.Experts(8, 4, 4)
    split = twt.expert_parallel(twt.Experts(8, 4, 4))
    banks = zip(("gate_proj", "up_proj", "down_proj"), whole.weights(), strict=True)
    split.load_state_dict({f"{e}.{name}.weight": bank[e] for name, bank in banks for e in range(4)})
    assert torch.equal(split.down_proj, whole.down_proj.chunk(mesh.size())[dist.get_rank()])


def mistakes_are_refused(mesh):
    with pytest.raises(ValueError, match="call replace_mlps"):
        twt.tensor_parallel(torch.nn.Linear(4, 4), mesh)
    with pytest.raises(ValueError, match="already split"):
        twt.tensor_parallel(twt.tensor_parallel(twt.GatedMLP(4, 4), mesh), mesh)
    with pytest.raises(ValueError, match="already split"):
        twt.expert_parallel(twt.expert_parallel(twt.MoE(4, 4, 4, 1)))


CHECKS = [
    tensor_parallel_mlp,
    compiled_tensor_parallel_mlp,
    pytorchs_own_tensor_parallel_plan,
    products_of_any_placements,
    linalg_over_the_batch,
    expert_parallel_moe,
    a_split_bank_loads_its_own_experts,
    mistakes_are_refused,
]


def main(device, rank, ranks, folder):
    import torch.distributed.tensor.debug

    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo",
        f"file://{folder}/store",
        datetime.timedelta(seconds=60),
        int(ranks),
        int(rank),
    )
    mesh = dist.init_device_mesh(device, (int(ranks),))
    failures = {}
    for check in CHECKS:
        torch.manual_seed(0)
        try:
            check(mesh)
            failures[check.__name__] = None
        except (Exception, pytest.fail.Exception):
            failures[check.__name__] = traceback.format_exc()
    Path(folder, f"{rank}.json").write_text(json.dumps(failures))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
