"""What the compiler made of the tensor-core kernels. Needs a CUDA build, but no GPU."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright import _core

LIBRARY = Path(_core.__file__).with_name("libtilewright.so")


@pytest.fixture(scope="module")
def cuobjdump():
    if b".nv_fatbin" not in LIBRARY.read_bytes():
        pytest.skip("a CPU-only build holds no GPU code")
    wheels = [folder for entry in sys.path for folder in Path(entry).glob("nvidia/*/bin")]
    path = os.pathsep.join([os.environ["PATH"], *map(str, wheels)])
    for tool in ("cuobjdump", "nvdisasm"):
        assert shutil.which(tool, path=path), f"no {tool}: pip install nvidia-cuda-{tool}"

    def run(*options):
        command, environment = ["cuobjdump", *options, LIBRARY], {**os.environ, "PATH": path}
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True
        ).stdout

    return run


@pytest.fixture(scope="module")
def resources(cuobjdump):
    """(architecture, mangled name, {"REG": ..., "STACK": ..., ...}) for each compiled kernel."""
    found = []
    for section in cuobjdump("--dump-resource-usage").split("arch = ")[1:]:
        for name, usage in re.findall(r"Function (\S+):\s+(.*)", section):
            counts = {key: int(count) for key, count in re.findall(r"(\w+):(\d+)", usage)}
            found.append((section.split()[0], name, counts))
    return found


def kernels_of(tier, resources):
    # The tier's namespace, or the grouped kernel with the tier's GemmFamily.
    family = {"sm80": 4, "sm90": 5}[tier]
    name = re.compile(
        rf"N10tilewright3gpu(4{tier}|7grouped14grouped_kernel\w+GemmFamilyE{family}E)"
    )
    kernels = [kernel for kernel in resources if name.search(kernel[1])]
    assert not kernels or any("grouped" in kernel[1] for kernel in kernels)
    if tier == "sm90":
        if all(architecture != "sm_90a" for architecture, _, _ in resources):
            pytest.skip("this build has no sm_90a code")
        kernels = [kernel for kernel in kernels if kernel[0] == "sm_90a"]
    assert kernels, f"no kernel in namespace tilewright::gpu::{tier}"
    return kernels


@pytest.mark.parametrize("tier", ["sm80", "sm90"])
def test_no_tensor_core_kernel_spills(tier, resources):
    """Up to Hopper, which are the GPUs that their registers were budgeted for."""
    spilling = [
        f"{architecture} {name}: {usage}"
        for architecture, name, usage in kernels_of(tier, resources)
        if (usage["STACK"] or usage["LOCAL"]) and re.fullmatch(r"sm_\d\da?", architecture)
    ]
    assert not spilling, "\n".join(spilling)


@pytest.mark.parametrize(("tier", "instruction"), [("sm80", "[HD]MMA"), ("sm90", "HGMMA")])
def test_kernels_hold_their_tiers_instruction(tier, instruction, resources, cuobjdump):
    kernels = kernels_of(tier, resources)
    architecture = kernels[0][0]  # disassembly is slow, and one shows it
    names = {name for _, name, _ in kernels}
    listing = cuobjdump("--dump-sass", "-arch", architecture, "--function", ",".join(names))
    bodies = {body.split(maxsplit=1)[0]: body for body in listing.split("Function : ")[1:]}
    assert [name for name in names if not re.search(rf" {instruction}\.", bodies[name])] == []
    # A descriptor is a pair of registers. ptxas has given cp.async an odd one, which is illegal.
    assert [name for name in names if re.search(r"desc\[UR\d*[13579]\]", bodies[name])] == []
    if tier == "sm90":
        # Only the last wgmma of a stage signals a scoreboard, unless ptxas has serialised them.
        queued = re.compile(r"HGMMA(?![^;]*gsb0)")
        assert [name for name in names if not queued.search(bodies[name])] == []
