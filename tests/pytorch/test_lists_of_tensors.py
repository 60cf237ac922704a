"""Lists of matrices under autograd, autocast, torch.compile and CUDA graphs."""

import pytest

import tilewright as tw
from torch_support import assert_near, assert_same, compiled, randn, torch


def matrices(device, shapes=((6, 4), (3, 5), (6, 4), (40, 35)), **options):
    return [randn(*shape, device=device, **options) for shape in shapes]


def test_qr_keeps_its_gradient(device):
    items = matrices(device, dtype=torch.float64, grad=True)
    frozen = items[0].detach()

    def gradients(results):
        loss = sum((i + 1) * (q.sin().sum() + r.cos().sum()) for i, (q, r) in enumerate(results))
        return torch.autograd.grad(loss, items)

    *results, last = tw.linalg.qr([*items, frozen])
    assert not last.Q.requires_grad
    for ours, theirs in zip(
        gradients(results), gradients(map(torch.linalg.qr, items)), strict=True
    ):
        assert_near(ours, theirs, 1e-10)


def test_each_item_has_the_gradient_that_it_would_have_alone():
    first, unused, repeating = items = [randn(3, 3), torch.zeros(3, 3), torch.eye(3)]
    results = tw.linalg.svd([item.requires_grad_() for item in items])
    (results[0].U * results[0].S).square().sum().backward()
    results[2].S.sum().backward()
    torch.testing.assert_close(first.grad, 2 * first)
    torch.testing.assert_close(repeating.grad, torch.eye(3))
    assert unused.grad is None


def test_parameters_are_one_batch_when_no_gradient_is_taken():
    with torch.no_grad():
        first, _, third, _ = tw.linalg.polar(matrices("cpu", grad=True))
    assert first.U.untyped_storage().data_ptr() == third.U.untyped_storage().data_ptr()


def test_autocast_widens_each_item(device):
    items = matrices(device, dtype=torch.bfloat16)
    with torch.autocast(device):
        results = tw.linalg.polar(items)
    assert_same(results, tw.linalg.polar([a.float() for a in items]))


def test_a_list_compiles_into_one_graph(device):
    items = matrices(device)
    assert_same(compiled(lambda a: tw.linalg.svd(a, False))(items), tw.linalg.svd(items, False))


def test_one_graph_serves_lists_of_any_sizes():
    function = compiled(lambda a: tw.linalg.svd(a, False), dynamic=True)
    for more in (0, 3):
        items = matrices("cpu", ((6 + more, 4), (9, 5 + more)))
        with torch.compiler.set_stance("fail_on_recompile" if more else "default"):
            assert_same(function(items), tw.linalg.svd(items, False))


@pytest.mark.gpu
def test_scratch_is_pytorchs_and_its_graphs_capture_the_side_streams():
    shapes = [(n, n) for n in (40, 3, 130, 40, 17, 70, 400)]
    items = matrices("cuda", shapes)

    def step():
        return tw.linalg.spd_power(items, -0.25, shift=1.0), tw.linalg.polar(items)

    tw.reset_peak_memory()
    before = torch.cuda.memory_allocated()
    step()
    assert torch.cuda.memory_allocated() == before
    assert tw.memory_stats().peak == tw.memory_stats().in_use

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    for _ in range(2):
        for item in items:
            item.normal_()
        graph.replay()
        assert_same(captured, step())
