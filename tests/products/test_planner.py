"""The planner's choices for every GPU generation. None of them needs to be here."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from product_checks import BF16, FP16, FP32, MODES, TF32, TF32X3, every_mode, shape_id

FUTURE = 150

# The best tier of dense products, and the shared memory that a block may have.
GENERATIONS = {
    80: ("sm80", 166_912),
    86: ("sm80", 101_376),
    87: ("sm80", 166_912),
    89: ("sm80", 101_376),
    90: ("sm90", 232_448),
    100: ("sm100", 232_448),
    103: ("sm100", 232_448),
    110: ("sm80", 232_448),
    120: ("sm80", 101_376),
    121: ("sm80", 101_376),
    FUTURE: ("sm80", 101_376),
}
FP64_MMA_GENERATIONS = (80, 90, 100)  # where it is faster than FMA
LARGE = (4096, 4096, 4096)

every_generation = pytest.mark.parametrize("sm", GENERATIONS)


def plan(sm, mode, shape):
    device = tw.DeviceCapabilities.for_sm(sm)
    return device.plan_matmul(mode.dtype, *shape, precision=mode.precision)


@every_generation
@every_mode
@pytest.mark.parametrize("shape", [LARGE, (4095, 4097, 4093), (16, 14336, 4096)], ids=shape_id)
def test_tier_and_kernel_type(sm, mode, shape):
    kernel = plan(sm, mode, shape).kernel
    tier = GENERATIONS[sm][0]
    if mode.dtype == "float64":
        tier = "sm80" if sm in FP64_MMA_GENERATIONS else "simt"
    elif tier == "sm100" and (shape != LARGE or mode.precision == "tf32x3"):
        tier = "sm80"
    expected = (
        (tier, mode.mma_type) if mode.mma_type and tier != "simt" else ("simt", mode.fma_type)
    )
    assert (kernel.tier, kernel.type.name) == expected


@every_generation
def test_best_matmul_kernel(sm):
    best = tw.DeviceCapabilities.for_sm(sm).best_matmul_kernel
    assert best() == tw.KernelType.FP32_FMA
    assert best(use_tf32=True) == tw.KernelType.TF32_MMA
    assert best("float16") == tw.KernelType.FP16_MMA
    assert best("bfloat16") == tw.KernelType.BF16_MMA
    for shape in [(1, 4096, 4096), (4096, 1, 4096)]:
        assert best("float16", shape=shape) == tw.KernelType.L2_NAIVE


@every_mode
def test_a_gpu_older_than_ampere_gets_the_cpu_tier(mode):
    assert tw.DeviceCapabilities.for_sm(75).tier == "cpu"
    kernel = plan(75, mode, LARGE).kernel
    assert (kernel.tier, kernel.type) == ("cpu", tw.KernelType.CPU_BLAS)


sizes = st.integers(1, 300) | st.integers(1, 20_000) | st.sampled_from([65_536, 2**20 + 1])


@every_generation
@settings(max_examples=100)
@given(mode=st.sampled_from(MODES), shape=st.tuples(sizes, sizes, sizes))
def test_every_plan_fits_its_device(sm, mode, shape):
    chosen = plan(sm, mode, shape)
    assert chosen.shared_bytes <= GENERATIONS[sm][1]
    assert 1 <= chosen.split_k <= shape[2]
    best = "sm80" if mode.dtype == "float64" else GENERATIONS[sm][0]
    assert chosen.kernel.tier in ("simt", best, "sm80" if best == "sm100" else best)
    if chosen.kernel.tier != "simt":
        assert chosen.stages >= 2
        assert chosen.shared_bytes >= chosen.stages * (chosen.tile_m + chosen.tile_n) * 32


def test_ampere_and_ada_each_get_their_own_pipeline():
    def pipelines(sm):
        shapes = [LARGE, (2048, 2048, 2048), (1024, 1024, 1024), (128, 14336, 4096)]
        plans = [plan(sm, mode, shape) for mode in (FP16, TF32) for shape in shapes]
        return tuple((chosen.tile_m, chosen.tile_n, chosen.stages) for chosen in plans)

    assert len({pipelines(sm) for sm in (80, 86, 89)}) == 3
    assert plan(80, FP16, LARGE).shared_bytes > GENERATIONS[86][1]


@every_generation
@pytest.mark.parametrize("mode", [FP16, BF16, FP32, TF32], ids=lambda mode: mode.name)
def test_large_aligned_products_plan_no_scratch(sm, mode):
    for shape in [LARGE, (8192, 8192, 8192), (4096, 14336, 4096)]:
        assert plan(sm, mode, shape).scratch_bytes == 0


@every_generation
def test_few_tiles_and_a_long_sum_are_split(sm):
    assert plan(sm, BF16, (64, 64, 65536)).split_k > 1
    assert plan(sm, BF16, LARGE).split_k == 1


@pytest.mark.parametrize("mode", [BF16, TF32, TF32X3], ids=lambda mode: mode.name)
def test_few_rows_go_on_the_narrow_side_of_wgmma(mode):
    chosen = plan(90, mode, (16, 4096, 14336))
    assert chosen.swapped
    assert chosen.tile_n <= 32


def test_hopper_gives_small_products_to_its_nonpersistent_kernel():
    assert "nonpersistent" in plan(90, BF16, (67, 45, 131)).kernel.name
    assert plan(90, BF16, (67, 45, 131)).scratch_bytes == 0
    assert "nonpersistent" not in plan(90, BF16, (4095, 4097, 4093)).kernel.name


@pytest.mark.parametrize("mode", [BF16, TF32], ids=lambda mode: mode.name)
def test_a_thin_product_copies_at_most_its_small_operand(mode):
    chosen = plan(90, mode, (9001, 13, 9001))
    assert chosen.scratch_bytes < 1 << 20
    assert chosen.shared_bytes <= 113 << 10  # two CTAs share an SM


@pytest.mark.parametrize("k", [2**31 - 4352, 2**31 - 20_000, 2**31, 2**33])
def test_no_part_of_a_long_dot_product_nears_32_bits(k):
    chosen = plan(90, BF16, (1, 50_000, k))
    assert k / chosen.split_k + 32_768 < 2**31


@every_generation
def test_a_very_short_gemv_gives_a_thread_to_each_output(sm):
    assert plan(sm, FP16, (9162, 1, 4)).kernel.name.startswith("direct")
    assert plan(sm, FP16, (9162, 1, 400)).kernel.name.startswith("dot")


@every_generation
def test_a_long_dot_product_needs_no_second_kernel_on_hopper(sm):
    assert (plan(sm, FP16, (1, 3, 40_001)).scratch_bytes == 0) == (sm == 90)


def test_tf32_is_refused_for_other_dtypes():
    with pytest.raises(RuntimeError, match="float16"):
        tw.DeviceCapabilities.for_sm(90).best_matmul_kernel("float16", use_tf32=True)


@every_mode
def test_the_plan_is_what_runs(device, mode):
    caps = tw.get_device_capabilities(device)
    for m, n, k in [(520, 264, 136), (16, 264, 4096), (1, 264, 136)]:
        x, weight = (tw.ones((rows, k), dtype=mode.dtype, device=device) for rows in (m, n))
        tw.matmul(x, weight.T, precision=mode.precision)
        planned = caps.plan_matmul(mode.dtype, m, n, k, precision=mode.precision).kernel
        assert tw.last_kernel().name == planned.name


@every_generation
def test_only_hopper_splits_an_fma_sum_in_a_cluster(sm):
    name = plan(sm, FP32, (40, 40, 512)).kernel.name
    assert ("_k" in name) == (GENERATIONS[sm][0] == "sm90"), name
