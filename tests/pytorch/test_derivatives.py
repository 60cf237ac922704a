"""Every derivative of the dense products and `tw.linalg`: both modes, second order, and vmap."""

import functools
import warnings

import pytest

import tilewright as tw
from tilewright._table import OPS
from torch_support import ACTIVATIONS, assert_near, compiled, leaves, randn, seeded, torch  # noqa: F401

func, linalg, partial = torch.func, tw.linalg, functools.partial

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


def gram(x):
    return x @ x.mT + torch.eye(x.shape[-1], device=x.device, dtype=x.dtype)


def eigh(x, triangle="L"):
    w, v = linalg.eigh(x + x.mT, triangle)
    return w, v * v


def svd(a, full=False):
    u, s, vh = linalg.svd(a, full)
    u, vh = u[..., : s.shape[-1]], vh[..., : s.shape[-1], :]
    return u * u, s, vh * vh, u @ vh


def lu_solve(lu, b, **options):
    pivots = torch.tensor([3, 2, 3], dtype=torch.int32, device=lu.device)
    return linalg.lu_solve(lu, pivots.expand(lu.shape[:-1]), b, **options)


def layer(activation, x, weight, bias, residual):
    return tw.linear(x, weight, bias, activation=activation, residual=residual)


def update(a, b, c):
    return tw.matmul(a, b, alpha=0.7, c=c, beta=-2.0)


SQUARE, TALL, WIDE = (2, 3, 3), (2, 4, 2), (2, 4)
LAYER, GATED = [(2, 3), (4, 3), (4,), (2, 1)], [(2, 3), (4, 3), (4, 3)]

# A name that starts with the op's, a function, and its operands' shapes.
CASES = {
    "matmul": (update, [(2, 1, 3), (3, 2), (2,)]),
    "matmul, a vector by matrices": (update, [(3,), (2, 3, 2), (2, 1)]),
    "matmul, matrices by a vector": (update, [(2, 2, 3), (3,), (2,)]),
    "matmul, vectors": (update, [(3,), (3,), ()]),
    **{f"linear, {name}": (partial(layer, name), LAYER) for name in (None, *ACTIVATIONS)},
    "gated_linear": (tw.geglu, GATED),
    "gated_mlp": (lambda *args: torch.ops.tilewright.gated_mlp(*args, "silu"), [*GATED, (3, 4)]),
    "qr, tall": (linalg.qr, [TALL]),
    "qr, wide": (partial(linalg.qr, mode="complete"), [WIDE]),
    "qr, R alone": (lambda a: linalg.qr(a, "r").R, [TALL]),
    "householder_product": (linalg.householder_product, [(2, 4, 3), (2, 2)]),
    "householder_product, wide": (linalg.householder_product, [WIDE, (2,)]),
    "ormqr": (partial(linalg.ormqr, transpose=True), [TALL, (2, 2), (4, 3)]),
    "ormqr, right": (partial(linalg.ormqr, left=False), [(4, 3), (3,), (2, 1, 4)]),
    "solve_triangular": (partial(linalg.solve_triangular, upper=True), [SQUARE, (3, 2)]),
    "solve_triangular, a vector on the left": (
        partial(linalg.solve_triangular, upper=False, left=False, unitriangular=True),
        [SQUARE, (3,)],
    ),
    "lstsq, tall": (linalg.lstsq, [TALL, (4, 3)]),
    "lstsq, wide": (linalg.lstsq, [(2, *WIDE), (2, 2)]),
    "lstsq, of low rank": (lambda x, y, b: linalg.lstsq(x @ y, b), [(4, 2), (2, 3), (4,)]),
    "eigh": (partial(eigh, triangle="U"), [SQUARE]),
    "eigvalsh": (lambda x: linalg.eigvalsh(x + x.mT), [SQUARE]),
    "svd, tall": (svd, [TALL]),
    "svd, wide and full": (partial(svd, full=True), [WIDE]),
    "svdvals": (linalg.svdvals, [TALL]),
    "polar, tall": (linalg.polar, [TALL]),
    "polar, wide": (linalg.polar, [WIDE]),
    "spd_power": (lambda x: linalg.spd_power(gram(x), -0.25), [SQUARE]),
    "spd_power, clamped": (lambda x: linalg.spd_power(x + x.mT, 0.5, shift=0.3), [SQUARE]),
    "pinv, tall": (linalg.pinv, [TALL]),
    "pinv, of low rank": (lambda x, y: linalg.pinv(x @ y), [(3, 2), (2, 4)]),
    "pinv, hermitian": (lambda x: linalg.pinv(x @ x.mT, hermitian=True), [(3, 2)]),
    "matrix_rank": (lambda a: linalg.matrix_rank(a) * a[:, 0, 0] ** 2, [TALL]),
    "cholesky": (lambda x: linalg.cholesky(gram(x)), [SQUARE]),
    "cholesky_ex": (lambda x: linalg.cholesky_ex(gram(x), upper=True).L, [SQUARE]),
    "cholesky_solve": (lambda b, x: linalg.cholesky_solve(b, gram(x), True), [(2, 3, 2), (3, 3)]),
    "cholesky_solve, a vector": (lambda b, x: linalg.cholesky_solve(b, gram(x)), [(3,), SQUARE]),
    "cholesky_inverse": (lambda x: linalg.cholesky_inverse(gram(x)), [SQUARE]),
    "lu_factor, tall": (lambda a: linalg.lu_factor(a).LU, [TALL]),
    "lu_factor, wide": (lambda a: linalg.lu_factor(a).LU, [(3, 4)]),
    "lu_factor_ex": (lambda a: linalg.lu_factor_ex(a).LU, [SQUARE]),
    "lu_solve": (partial(lu_solve, adjoint=True), [SQUARE, (3,)]),
    "lu_solve, right": (partial(lu_solve, left=False), [(3, 3), (2, 2, 3)]),
    "solve, vectors": (linalg.solve, [SQUARE, (2, 3)]),
    "solve, right": (partial(linalg.solve, left=False), [SQUARE, (1, 3)]),
    "solve_ex": (lambda a, b: linalg.solve_ex(a, b).result, [(3, 3), (2, 3, 2)]),
    "inv": (linalg.inv, [SQUARE]),
    "inv_ex": (lambda a: linalg.inv_ex(a).inverse, [SQUARE]),
    "det": (linalg.det, [SQUARE]),
    "slogdet": (linalg.slogdet, [SQUARE]),
}

every_case = pytest.mark.parametrize("name", CASES)


@pytest.fixture(autouse=True)
def no_op_of_ours_is_looped_over():
    torch._C._debug_only_display_vmap_fallback_warnings(True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*performance drop")
        warnings.filterwarnings("error", ".*performance drop.*tilewright::")
        yield
    torch._C._debug_only_display_vmap_fallback_warnings(False)


def drawn(name, device, *batch, grad=False):
    function, shapes = CASES[name]
    options = {"device": device, "dtype": torch.float64, "grad": grad}
    operands = tuple(randn(*batch, *shape, **options) for shape in shapes)
    return lambda *args: tuple(leaves(function(*args))), operands


def test_every_op_of_linalg_has_a_case():
    ours = {name for name, op in OPS.items() if op.function.__module__ == "tilewright.linalg"}
    assert ours - {name.partition(",")[0] for name in CASES} == {"geqrf"}  # nor has PyTorch's one


@every_case
def test_against_finite_differences(device, name):
    function, operands = drawn(name, device, grad=True)
    quickly = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(
        function, operands, check_forward_ad=True, check_batched_forward_grad=True, **quickly
    )
    assert torch.autograd.gradgradcheck(function, operands, check_fwd_over_rev=True, **quickly)


@every_case
def test_each_way_to_a_hessian_agrees(device, name):
    function, operands = drawn(name, device)
    sizes = [operand.numel() for operand in operands]
    start = torch.cat([operand.flatten() for operand in operands])
    plane = randn(2, len(start), device=device, dtype=torch.float64)

    def loss(point):
        parts = (start + (point[:, None] * plane).sum(0)).split(sizes)
        results = function(*(p.view_as(x) for p, x in zip(parts, operands, strict=True)))
        return sum((result + 1).square().sum() for result in results)

    origin = plane.new_zeros(2)
    expected = torch.autograd.functional.hessian(loss, origin)
    for hessian in (
        func.hessian(loss),
        func.jacrev(func.grad(loss)),
        func.jacrev(func.jacfwd(loss)),
        func.jacfwd(func.jacfwd(loss)),
        partial(torch.autograd.functional.hessian, loss, vectorize=True),
    ):
        assert_near(hessian(origin), expected, 1e-8)
    for strategy in ("reverse-mode", "forward-mode"):
        slope = torch.autograd.functional.jacobian(loss, origin, vectorize=True, strategy=strategy)
        assert_near(slope, func.grad(loss)(origin), 1e-8)


@every_case
def test_vmap_is_a_loop_over_any_of_the_operands(device, name):
    function, stacks = drawn(name, device, 3)
    places = range(len(stacks))
    for mapped in {*((place,) for place in places), tuple(places)}:
        operands = [x.movedim(0, -1) if i in mapped else x[0] for i, x in enumerate(stacks)]
        actual = torch.vmap(function, tuple(-1 if i in mapped else None for i in places))(*operands)
        looped = [
            function(*(x[item if i in mapped else 0] for i, x in enumerate(stacks)))
            for item in range(3)
        ]
        torch.testing.assert_close(actual, tuple(map(torch.stack, zip(*looped, strict=True))))


def test_vmap_maps_integer_results_and_nests(device):
    a, b = randn(2, 3, 4, 4, device=device), randn(5, 6, 4, 2, device=device)
    a[1, 2] = 0
    for function in (linalg.lu_factor_ex, linalg.inv_ex, linalg.cholesky_ex, linalg.geqrf):
        assert torch.equal(torch.vmap(torch.vmap(function))(a)[-1], function(a)[-1])
    info = linalg.lu_factor_ex(a).info
    inner = torch.vmap(linalg.solve_ex, (None, 0))
    found = torch.vmap(inner, (0, None))(a[1], b)
    assert torch.equal(found.info, info[1, :, None].expand(3, 5))
    torch.testing.assert_close(found.result[0], linalg.solve(a[1, 0], b))


def test_the_mapped_axis_is_never_taken_for_a_missing_one():
    rows = torch.eye(3)
    with pytest.raises(ValueError, match=r"eigh: a has shape \(3,\)"):
        torch.vmap(linalg.eigh)(rows)
    with pytest.raises(ValueError, match=r"linear: residual has shape \(3, 3\)"):
        torch.vmap(lambda x: tw.linear(x, rows, residual=rows))(rows)
    with pytest.raises(ValueError, match=r"linear: weight has shape \(3, 3, 3\)"):
        torch.vmap(lambda weight: tw.linear(rows, weight))(rows.expand(2, 3, 3, 3))


@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "cholesky", "pinv", "det", "inv"])
def test_a_jacobian_with_respect_to_a_symmetric_matrix_is_pytorchs(device, name):
    a = gram(randn(3, 3, device=device, dtype=torch.float64))

    def squares(library):
        return lambda a: [result.square() for result in leaves(getattr(library, name)(a))]

    for jacobian in (func.jacrev, func.jacfwd):
        torch.testing.assert_close(*(jacobian(squares(each))(a) for each in (linalg, torch.linalg)))


@pytest.mark.parametrize("scale", [1e-19, 1e19])
@pytest.mark.parametrize(
    ("function", "degree"),
    [
        (lambda a: svd(a)[3], 0),
        (lambda a: eigh(a[:3])[1], 0),
        (lambda a: linalg.polar(a).U, 0),
        (lambda a: linalg.qr(a).Q, 0),
        (linalg.pinv, -1),
        (lambda a: linalg.spd_power(a[:3] + a[:3].mT, 0.5), 0.5),
    ],
)
def test_a_derivative_holds_at_any_scale(device, function, degree, scale):
    a, direction = randn(5, 3, device=device), randn(5, 3, device=device)
    expected = func.jvp(function, (a.double(),), (direction.double(),))[1]
    actual = func.jvp(function, (a * scale,), (direction * scale,))[1]
    assert_near(actual.double() / scale**degree, expected, 1e-4)
    weights = torch.randn_like(actual)
    (expected,) = func.vjp(function, a.double())[1](weights.double())
    (actual,) = func.vjp(function, a * scale)[1](weights / scale**degree)
    assert_near(actual.double() * scale, expected, 1e-4)


def test_a_negative_power_has_a_gradient_across_a_wide_spectrum(device):
    w = torch.tensor([1e-2, 1e9], device=device)
    found = torch.func.grad(lambda a: tw.linalg.spd_power(a, -4).sum())(w.diag())
    expected = torch.tensor([[-4e10, -0.1], [-0.1, 0]], device=device)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-30)


def test_repeated_values_spoil_no_derivative_that_exists(device):
    a = 4 * torch.eye(3, device=device, dtype=torch.float64)
    change = randn(3, 3, device=device, dtype=torch.float64)
    symmetric, skew = (change + change.mT) / 2, (change - change.mT) / 2
    for function, expected in [
        (lambda a: linalg.spd_power(a, 0.5), symmetric / 4),
        (lambda a: linalg.polar(a).U, skew / 4),
        (lambda a: linalg.polar(a).H, symmetric),
    ]:
        torch.testing.assert_close(func.jvp(function, (a,), (change,))[1], expected)
        torch.testing.assert_close(func.vjp(function, a)[1](change)[0], expected)
    for values in (lambda a: linalg.eigh(a).eigenvalues, lambda a: linalg.svd(a).S):
        torch.testing.assert_close(func.grad(lambda a, f=values: f(a).sum())(a), a / 4)


@pytest.mark.parametrize(
    ("a", "cofactors"),
    [
        ([[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        ([[0, 3], [0, 5]], [[5, 0], [-3, 0]]),
        ([[0, 0], [0, 0]], [[0, 0], [0, 0]]),
        ([[0]], [[1]]),
    ],
)
def test_the_gradient_of_a_determinant_of_zero(device, a, cofactors):
    a, cofactors = (torch.tensor(x, dtype=torch.float32, device=device) for x in (a, cofactors))
    torch.testing.assert_close(func.grad(linalg.det)(a), cofactors)


@pytest.mark.parametrize("diagonal", [(1e10, 1, 0), (0, 1e-10, 1e-10), (1, 0, 1e-9)], ids=str)
def test_so_at_any_scale_of_the_other_pivots(device, diagonal):
    d = torch.tensor(diagonal, device=device)
    cofactors = (d.roll(1) * d.roll(2)).diag()
    assert (func.grad(linalg.det)(d.diag()) - cofactors).abs().max() <= 1e-6 * cofactors.max()


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0)], ids=str)
@pytest.mark.parametrize("name", ["svd", "eigh", "polar", "pinv", "lu_factor", "det", "inv"])
def test_empty_operands_have_empty_derivatives(device, name, shape):
    a = randn(*shape, device=device)

    def loss(a):
        return sum(x.sum() for x in leaves(getattr(linalg, name)(a)) if x.is_floating_point())

    assert func.grad(loss)(a).shape == shape
    assert func.jvp(loss, (a,), (a,))[1] == 0


def test_no_grad_holds_inside_a_transform():
    def function(x):
        with torch.no_grad():
            constant = tw.matmul(x, x)
        return (constant * tw.matmul(x, x)).sum()

    x = torch.full((1, 1), 3.0)
    assert func.grad(function)(x) == 54
    assert func.grad(lambda x: func.grad(function)(x).sum())(x) == 18


def test_transforms_compile(device):
    def loss(a, b):
        return linalg.solve(tw.matmul(a, a.mT), tw.linear(b, a, activation="gelu")).square().sum()

    a, b = randn(3, 3, device=device, dtype=torch.float64), randn(4, 3, device=device).double()
    function = torch.vmap(func.grad(loss), (None, 0))
    torch.testing.assert_close(compiled(function)(a, b), function(a, b))
