"""Random shapes, layouts and families."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import tilewright as tw
from lu_checks import assert_factors, assert_solves
from qr_checks import (
    EVERY_FAMILY,
    assert_near,
    check_factorizations,
    every_accurate_engine,
    every_device_and_dtype,
    every_engine,
)
from support import LAYOUTS, place, randn, to_float64
from tilewright._catalogue.qr_families import draw

sides = st.integers(1, 34) | st.integers(1, 140)
layouts = st.sampled_from(LAYOUTS)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@every_engine
@given(
    m=sides,
    n=sides,
    names=st.lists(st.sampled_from(EVERY_FAMILY), min_size=1, max_size=4),
    cond=st.integers(0, 6),
    layout=layouts,
    generator=generators,
)
def test_any_matrix_passes_the_gates(tier, mode, m, n, names, cond, layout, generator):
    values = draw(generator, names, m, n, mode.dtype, cond)
    check_factorizations(tier, mode, values, names, a=place(values, tier.device, layout))


@every_accurate_engine
@given(m=sides, n=sides, layout=layouts, generator=generators)
def test_q_transposed_turns_a_into_r(tier, mode, m, n, layout, generator):
    a = place(randn(generator, (2, m, n), mode.dtype), tier.device, layout)
    h, tau = tw.linalg.geqrf(a)
    r = tw.linalg.ormqr(h, tau, a, transpose=True)
    assert_near(r, np.triu(to_float64(h)), 100 * mode.eps, "Q.T A")


@every_device_and_dtype
@given(m=sides, n=sides, p=st.integers(1, 9), layout=layouts, generator=generators)
def test_lstsq_meets_the_normal_equations(tier, mode, m, n, p, layout, generator):
    a, b = randn(generator, (m, n), mode.dtype), randn(generator, (m, p), mode.dtype)
    x = to_float64(tw.linalg.lstsq(place(a, tier.device, layout), place(b, tier.device, layout)))
    size = np.linalg.norm(a, 2)
    scale = size * (size * np.linalg.norm(x) + np.linalg.norm(b))
    assert np.linalg.norm(a.T @ (a @ x - b)) <= 50 * mode.eps * scale


@every_accurate_engine
@given(m=sides, n=sides, p=st.integers(1, 40), layout=layouts, generator=generators)
def test_lu_factors_any_shape_and_solves_any_square(tier, mode, m, n, p, layout, generator):
    a, b = randn(generator, (m, n), mode.dtype), randn(generator, (min(m, n), p), mode.dtype)
    given = place(a, tier.device, layout)
    assert_factors(a, *(part.to_numpy() for part in tw.linalg.lu_factor(given)))
    square = (slice(len(b)),) * 2
    assert_solves(a[square], tw.linalg.solve(given[square], place(b, tier.device, layout)), b)
