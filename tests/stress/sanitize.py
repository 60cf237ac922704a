"""Runs every kernel family, on every tier of the GPU, under compute-sanitizer.

It fails if a tool reports anything, if a result is wrong, if the kernel log lacks a family, or if a
tool misses a fault that was planted for it.
"""

import argparse
import contextlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tilewright as tw
from stress_ops import OPS, as_strided, seeded_model

FINISHED = "every call has returned"

TOOLS = ("memcheck", "initcheck", "racecheck")
UNDER_TOOL = os.environ.get("UNDER_TOOL")
TIERS_WITH_TMA = ("sm90", "sm100", "sm120")

# Both are ragged against every tile. The rows of the first are whole vectors, and need no staging.
ALIGNED, ODD = (136, 136, 200), (67, 43, 107)

# What the kernel log must show, for each tier that the GPU has.
FAMILIES = {
    "simt": """direct_.*_runs dot_ axpy_ fma_fp32_ fma_fp64_ fma_bf16_ fma_.*_split fma_.*_gated
        fma_.*_grouped_nvfp4 fma_fp32_grouped quantize_nvfp4 dequantize_nvfp4 swizzle_scales
        qr_small qr_blocked qr_tree triangular_warp triangular_blocked triangular_sweep
        embed prompt step sample""",
    "sm80": """mma_bf16_ mma_fp16_ mma_tf32_ mma_tf32x3_ mma_.*_split mma_.*_staged mma_.*_gated
        mma_.*_grouped_nvfp4 mma_.*_paired qr_ prompt_mma few_rows""",
    "sm90": """wgmma_bf16_ wgmma_fp16_ wgmma_tf32_ wgmma_tf32x3_ wgmma_.*_split wgmma_.*_staged
        wgmma_.*_gated wgmma_.*_c2x2 wgmma_.*_s\\d+_k\\d wgmma_.*_light_pieces wgmma_.*_light_k\\d
        wgmma_.*_grouped_nvfp4 wgmma_.*_paired qr_packed""",
    "sm100": "tcgen05_bf16_ tcgen05_fp16_ tcgen05_tf32_ .*fp4",
    "sm120": ".*fp4",
}


def flush_with_its_end(values, offset):
    """In an allocation of its own, `offset` elements from the start, and with nothing after it."""
    flat = np.concatenate([np.zeros(offset, values.dtype), values.ravel()])
    return tw.from_numpy(flat)[offset:].reshape(values.shape)


def run(name, dtype, sizes, *, offset=0, transposed=False, ranks=(0,)):
    print(name, dtype, sizes, f"{offset=} {transposed=}", file=sys.stderr)
    op = OPS[name]
    values = op.values(dtype, *sizes)
    expected = op.exact(values)
    operands = [
        flush_with_its_end(v.swapaxes(-1, -2), offset).mT
        if transposed and v.ndim > 1
        else flush_with_its_end(v, offset)
        for v in values
    ]

    for rank in ranks:  # a rank past the end gets the last plan
        os.environ["TILEWRIGHT_PLAN_RANK"] = str(rank)
        op.check(op.call(*operands), expected, dtype)
    del os.environ["TILEWRIGHT_PLAN_RANK"]


def varied_ranks(tier, sizes):
    """Of a product's many plans, those whose names have a tile, cluster or split that is new."""
    if tier not in TIERS_WITH_TMA:
        return range(12 if tier == "simt" else 6)  # there are few
    seen, ranks = set(), []
    for rank in range(500):
        os.environ["TILEWRIGHT_PLAN_RANK"] = str(rank)
        name = tw.get_device_capabilities().plan_matmul("bfloat16", *sizes).kernel.name
        words = {(word, "light" in name) for word in re.sub(r"split\d+", "split", name).split("_")}
        if not words <= seen:
            seen |= words
            ranks.append(rank)
    del os.environ["TILEWRIGHT_PLAN_RANK"]
    return ranks


@contextlib.contextmanager
def few_sms():
    """So that a small problem gives each block several tiles. Green contexts crash initcheck."""
    share = None if UNDER_TOOL == "initcheck" else 0.07
    with tw.scheduler.create_context("few", sm_share=share):
        yield
    tw.scheduler.destroy_context("few")


def products(tier):
    if tier == "simt":
        modes = [("matmul", dtype) for dtype in ("float32", "bfloat16", "float64")]
    else:
        modes = [("matmul", "bfloat16"), ("matmul", "float16")]
        modes += [("tf32", "float32"), ("tf32x3", "float32")]
    for mode in modes:
        run(*mode, ALIGNED, ranks=varied_ranks(tier, ALIGNED) if mode == modes[0] else (0,))
        run(*mode, ODD, offset=1)
    run("matmul", "bfloat16", ALIGNED, transposed=True)
    run("matmul", "bfloat16", (5, 72, 4104))  # split and swapped
    for name, sizes in itertools.product(("linear", "kept_products"), (ALIGNED, ODD)):
        run(name, "bfloat16", sizes)
    run("batched", "bfloat16", (3, 72, 40))
    run("swiglu", "bfloat16", (40, 40, 900))  # never split, so its ring of stages wraps around
    if tier == "sm90":  # shifted lines, rings that wrap around, and every way to split K
        run("matmul", "bfloat16", (21, 19, 1795), offset=1, ranks=range(8))
        run("matmul", "bfloat16", (67, 67, 67), offset=1, transposed=True, ranks=range(6))
        run("matmul", "bfloat16", (8, 8, 2048), ranks=varied_ranks(tier, (8, 8, 2048)))
    with few_sms():
        run("matmul", "bfloat16", (1100, 264, 24))
    if tier == "simt":
        for sizes in ((70, 7, 9), (70, 8, 8)):
            run("batched", "float32", sizes, ranks=range(14))
        for transposed in (False, True):
            run("swiglu", "bfloat16", (1, 264, 200), transposed=transposed)
            run("linear", "float32", (1, 11, 20_003), transposed=transposed, offset=1)


def grouped(tier):
    run("grouped", "bfloat16", (70, 72, 72), ranks=range(4))
    run("grouped", "float32" if tier == "simt" else "float16", (21, 35, 43), offset=1)
    run("paired", "bfloat16", (70, 72, 144))
    run("nvfp4_on_both_sides", "bfloat16", (21, 35, 48), offset=1)
    run("nvfp4_moe", "float16", (1, 48, 80))
    with few_sms():
        run("nvfp4_linear", "bfloat16", (20, 2100, 48))
    # Its ring of stages wraps around. A stage is handed back by __syncwarp() and one lane's arrival
    # at an mbarrier, and racecheck orders the next cp.async only after that lane's reads.
    if UNDER_TOOL != "racecheck":
        run("nvfp4_linear", "bfloat16", (3, 40, 4600), ranks=range(9))
    if tier == "simt":
        run("moe", "float64", (21, 35, 43))
        run("rounded_moe", "bfloat16", (21, 48, 80))
        run("quantize", "float16", (21, 0, 80), offset=1)
        _, scales = OPS["dequantize"].values("bfloat16", 131, 0, 80)
        tw._core.swizzle_scales(flush_with_its_end(scales, 0))


def linalg(tier):
    for sizes in [(2, 75, 67), (1, 601, 70), (1, 9001, 33)]:
        run("qr", "float32", sizes)
    run("reflectors", "float32", (2, 131, 37), offset=1)
    if tier != "sm80":
        run("qr", "float64", (1, 301, 35))
    if tier == "simt":
        for sizes in [(5, 7, 6), (3, 13, 16), (3, 31, 27), (3, 61, 50), (3, 101, 30)]:
            run("qr", "float32", sizes)
        run("solve_triangular", "float32", (2, 150, 21), offset=1)
        run("solve_triangular", "float32", (2, 150, 1))
        run("lstsq", "float32", (2, 9, 21))
    else:
        run("rough_qr", "float32", (1, 35, 70))


def pointwise(tier):
    if tier != "simt":  # whose kernels every tier uses
        return
    for op in OPS.values():
        if op.family == "pointwise":
            run(op.name, "bfloat16", (72, 136, 0))
            run(op.name, "float32", (67, 75, 0), offset=1)
    for name in ("layernorm", "softmax", "sum_of_rows"):
        run(name, "float16", (2, 33_001, 0))


def models(tier):
    prompts = [list(range(70)), [3]]
    if tier == "simt":
        model = seeded_model("cuda", "float32", n_embd=42)
        model.generate(prompts, 2, temperature=5.0, top_k=40, top_p=0.9, seed=0)
    elif tier == "sm80":
        seeded_model("cuda", "float16", n_embd=144, nvfp4=True).generate(prompts, 2)
    else:  # with a cache long enough for clusters
        seeded_model("cuda", "bfloat16", n_positions=270).generate([1] * 260, 2)


PARTS = {part.__name__: part for part in (products, grouped, linalg, models, pointwise)}


def planted(tool):
    """A fault in memory that our pool has lent before, between blocks that it has lent now."""
    blocks = [tw.ones(256) for _ in range(3)]
    if tool == "memcheck":
        tw.relu(as_strided(blocks[1], [257], [1]))
    else:
        del blocks[1]
        tw.relu(tw.empty(256))


def run_here(steps):
    for part, argument in (step.split(":") for step in steps):
        if part == "planted":
            planted(argument)
        else:
            with tw.use_tier(argument):
                PARTS[part](argument)
    tw.synchronize()
    print(FINISHED)


class Job(NamedTuple):
    """One process. Many more of them would only take turns on the GPU."""

    tool: str
    name: str
    steps: list[str]
    flags: tuple[str, ...] = ()


def jobs_for(parts, tiers):
    def steps(wanted):
        return [f"{part}:{tier}" for tier in tiers for part in parts if wanted(part, tier)]

    def initcheck_sees_stores(part, tier):
        return tier not in TIERS_WITH_TMA or part not in ("products", "models")

    padding = ("--padding=256",)  # or an overrun could land in the pool's next block
    yield Job("memcheck", "all", steps(lambda *_: True), padding)
    yield Job("memcheck", "planted", ["planted:memcheck"], padding)
    yield Job("initcheck", "all", steps(initcheck_sees_stores))
    yield Job("initcheck", "planted", ["planted:initcheck"])
    for tier in tiers:  # by far the slowest tool
        yield Job("racecheck", tier, [f"{part}:{tier}" for part in parts if part != "products"])
        yield Job("racecheck", f"{tier}-products", [f"products:{tier}"] * ("products" in parts))


def output_of(job, folder):
    command = ["compute-sanitizer", f"--tool={job.tool}", *job.flags, "--show-backtrace=device"]
    command += [sys.executable, __file__, "--here", *job.steps]
    switches = {"UNDER_TOOL": job.tool, "TILEWRIGHT_LOG": "1", "OPENBLAS_NUM_THREADS": "1"}
    log = folder / f"{job.tool}-{job.name}.txt"
    with log.open("w") as file:
        subprocess.call(command, env=os.environ | switches, stdout=file, stderr=file)
    return log.read_text()


def reports_in(output):
    """The first of a tool's reports for each call, in two lines."""
    reports, call = {}, ""
    for line, following in itertools.pairwise(output.splitlines()):
        if not line.startswith("====="):
            call = line
        elif re.match(r"=+ \S", line) and not re.search("COMPUTE-SANITIZER|SUMMARY", line):
            reports.setdefault(call, f"{call}\n{line}\n{following}")
    return list(reports.values())


def unreached(output, tiers):
    return [
        f"no kernel ran for {family} of {tier}"
        for tier in tiers
        for family in FAMILIES[tier].split()
        if not re.search(rf"-> {family}\S* \(tier {tier},", output)
    ]


def faults_in(job, output):
    if job.name == "planted":
        return [] if "__global__" in output else ["the tool missed it"]
    if FINISHED not in output or "SUMMARY" not in output:
        return [*reports_in(output), "it stopped early:\n" + output[-1500:]]
    tiers = tw.available_tiers()
    is_whole = len(job.steps) == len(PARTS) * len(tiers)
    return reports_in(output) + unreached(output, tiers if is_whole else [])


def passes(job, folder):
    start = time.monotonic()
    faults = faults_in(job, output_of(job, folder))
    verdict = f"{'FAILED' if faults else 'passed'} in {time.monotonic() - start:.0f} s"
    print(f"{job.tool}, {job.name}: {verdict}", *faults, sep="\n", flush=True)
    return not faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tool", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tier", nargs="+", choices=FAMILIES, default=tw.available_tiers())
    parser.add_argument("--logs", type=Path, help="the folder for the tools' whole output")
    parser.add_argument("--here", nargs="+", metavar="PART:TIER", help="run these under no tool")
    arguments = parser.parse_args()
    if not tw.is_cuda_available():
        sys.exit(f"There is no GPU to check: {tw.cuda_unavailable_reason()}")
    if arguments.here:
        return run_here(arguments.here)
    if not shutil.which("compute-sanitizer"):
        sys.exit("compute-sanitizer, which comes with the CUDA toolkit, is not on PATH")

    folder = arguments.logs or Path(tempfile.mkdtemp(prefix="tilewright-sanitize-"))
    folder.mkdir(parents=True, exist_ok=True)
    jobs = jobs_for(arguments.part, arguments.tier)
    jobs = [job for job in jobs if job.tool in arguments.tool and job.steps]
    with ThreadPoolExecutor(len(jobs) + 1) as pool:
        outcomes = list(pool.map(lambda job: passes(job, folder), jobs))
    print(f"{sum(outcomes)} of {len(jobs)} passed. The tools' whole output is in {folder}")
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
