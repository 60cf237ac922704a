"""Runs the catalogue's small trials, on every tier of the GPU, under compute-sanitizer.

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

import tilewright as tw
from stress_support import as_strided
from tilewright._catalogue import FAMILIES as PARTS
from tilewright._catalogue import small_trials
from tilewright._catalogue.draw import Draw
from tilewright._catalogue.gemm import TIERS_WITH_TMA
from tilewright._catalogue.trial import flush_with_its_end

TRIAL, FINISHED = "trial of", "every call has returned"

TOOLS = ("memcheck", "initcheck", "racecheck")
UNDER_TOOL = os.environ.get("UNDER_TOOL")

# What the kernel log must show, for each tier that the GPU has.
FAMILIES = {
    "simt": """direct_.*_vec4 dot_ axpy_ fma_fp32_ fma_fp64_ fma_bf16_ fma_.*_split fma_.*_gated
        fma_.*_grouped_mxfp4 fma_.*_grouped_fp8 fma_.*_grouped_int4
        fma_.*_grouped_nvfp4 fma_fp32_grouped quantize_nvfp4 dequantize_nvfp4 swizzle_scales
        quantize_mxfp4 quantize_fp8 quantize_int4
        qr_small qr_blocked qr_tsqr lstsq_small triangular_warp triangular_blocked triangular_sweep
        split_kv_fma split_kv_fma_split cholesky_warp cholesky_tiled
        lu_warp lu_resident lu_blocked lu_tall
        eigh_small eigh_medium eigh_divide
        eigh_bisect svd_qdwh plain_step embed route softcap sample""",
    "sm80": """split_kv_mma split_kv_mma_split prefill_mma lu_blocked
        mma_bf16_ mma_fp16_ mma_tf32_ mma_tf32x3_ mma_.*_split mma_.*_staged mma_.*_gated
        .*mxfp4_few_tokens .*fp8_few_tokens .*int4_few_tokens .*few_tokens_summed
        .*grouped_.*_split
        mma_.*_grouped_nvfp4 mma_.*_paired mma_fp64_ mma_.*_direct
        qr_ cholesky_tiled_mma few_rows matvec""",
    "sm90": """prefill_wgmma
        wgmma_bf16_ wgmma_fp16_ wgmma_tf32_ wgmma_tf32x3_ wgmma_.*_split wgmma_.*_staged
        wgmma_.*_gated wgmma_.*_c2x2 wgmma_.*_s\\d+_k\\d
        wgmma_.*_nonpersistent_regstore wgmma_.*_nonpersistent_k\\d wgmma_tf32_.*_nonpersistent
        wgmma_.*_grouped_.*_wide wgmma_.*_grouped_.*_twins
        wgmma_.*_grouped_mxfp4 wgmma_.*_grouped_fp8 wgmma_.*_grouped_int4
        wgmma_.*_grouped_nvfp4 wgmma_.*_paired wgmma_fp8_.*_c2x1 wgmma_fp8_.*_split qr_packed""",
    "sm100": "tcgen05_bf16_ tcgen05_fp16_ tcgen05_tf32_ .*fp4",
    "sm120": ".*fp4",
}


@contextlib.contextmanager
def few_sms():
    """So that a small problem gives each block several tiles. Green contexts crash initcheck."""
    share = None if UNDER_TOOL == "initcheck" else 0.07
    with tw.scheduler.create_context("few", sm_share=share):
        yield
    tw.scheduler.destroy_context("few")


def is_falsely_reported(trial, tier):
    if UNDER_TOOL == "racecheck":
        # A warp hands a stage back by one lane's arrival at an mbarrier, and racecheck orders the
        # next write only after that lane's reads. In these the ring wraps around.
        if trial.family == "attention":
            return trial.few_sms and tier == "sm90"
        return trial.family == "grouped" and len(trial.ranks) > 1 and trial.sizes[2] > 1024
    # The first stores by TMA. The second widens rows of its scratch that no route has or uses.
    return UNDER_TOOL == "initcheck" and trial.label.startswith(("fp8_both", "fp8_rounded_moe"))


def run(part, tier):
    for trial in small_trials(tier, f"^{part}: "):
        if is_falsely_reported(trial, tier):
            continue
        print(f"{TRIAL} {part}: {trial.label}", file=sys.stderr)
        with few_sms() if trial.few_sms else contextlib.nullcontext():
            trial.run("cuda")
    if (part, tier) == ("grouped", "simt"):  # only Blackwell's products would reach it
        _, scales = Draw("bfloat16").nvfp4(131, 80)
        tw._core.swizzle_scales(flush_with_its_end(scales, "cuda"))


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
                run(part, argument)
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
        return tier not in TIERS_WITH_TMA or part not in ("gemm", "models")

    padding = ("--padding=256",)  # or an overrun could land in the pool's next block
    yield Job("memcheck", "all", steps(lambda *_: True), padding)
    yield Job("memcheck", "planted", ["planted:memcheck"], padding)
    yield Job("initcheck", "all", steps(initcheck_sees_stores), ("--print-limit=0",))
    yield Job("initcheck", "planted", ["planted:initcheck"])
    for tier in tiers:  # by far the slowest tool
        yield Job("racecheck", tier, [f"{part}:{tier}" for part in parts if part != "gemm"])
        yield Job("racecheck", f"{tier}-gemm", [f"gemm:{tier}"] * ("gemm" in parts))


def output_of(job, folder):
    command = ["compute-sanitizer", f"--tool={job.tool}", *job.flags, "--show-backtrace=device"]
    command += [sys.executable, __file__, "--here", *job.steps]
    switches = {"UNDER_TOOL": job.tool, "TILEWRIGHT_LOG": "1", "OPENBLAS_NUM_THREADS": "1"}
    log = folder / f"{job.tool}-{job.name}.txt"
    with log.open("w") as file:
        subprocess.call(command, env=os.environ | switches, stdout=file, stderr=file)
    return log.read_text()


def is_harmless(report, place, trial):
    """Initcheck's reports of unwritten bytes that nothing uses."""
    if "Uninitialized" not in report or "size 16 " not in report:
        return False
    # It checks all 16 bytes of a cp.async that takes only those up to the end of a row.
    is_partial_copy = re.search(r"split_kv_kernel|triangular::.*update_kernel", place)
    moves_a_cache = trial.startswith(f"{TRIAL} models:") and "Copy<" in place  # in whole pages
    return bool(is_partial_copy or moves_a_cache)


def reports_in(output):
    """The first of a tool's reports for each trial, in two lines."""
    reports, trial = {}, ""
    for line, following in itertools.pairwise(output.splitlines()):
        is_report = re.match(r"=+ \S", line) and not re.search("COMPUTE-SANITIZER|SUMMARY", line)
        if line.startswith(TRIAL):
            trial = line
        elif is_report and not is_harmless(line, following, trial):
            reports.setdefault(trial, f"{trial}\n{line}\n{following}")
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
