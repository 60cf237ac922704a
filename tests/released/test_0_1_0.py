"""What release 0.1.0 wrote still opens whole, and a program that was built for it still runs.

The files in 0.1.0/ never change. Its write.py made them, with the values that they gave then.
"""

import ctypes
import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support import assert_same_bits

FILES = Path(__file__).with_name("0.1.0")
VALUES = dict(np.load(FILES / "values.npz"))
LIBRARY = Path(tw._core.__file__).with_name("libtilewright.so")


def unpickled(name):
    return pickle.loads((FILES / name).read_bytes())


def test_a_quantized_checkpoint(device):
    pytest.importorskip("safetensors")
    folder = FILES / "gpt2-nvfp4"
    tensors = tw.llm.load_safetensors(folder)
    weight = tw.QuantizedTensor.from_checkpoint(tensors, "h.0.mlp.c_fc", device=device)
    assert_same_bits(np.asarray(weight.dequantize()), VALUES["c_fc"])

    dtype, error = ("float32", 1e-4) if device == "cpu" else ("float16", 0.03)
    model = tw.llm.GPT2Model.from_pretrained(folder, dtype=dtype, device=device)
    logits = model.logits([3, 1, 4, 1, 5]).to_numpy()
    np.testing.assert_allclose(logits, VALUES["logits"], rtol=0, atol=error)


def test_pickled_arrays():
    arrays, others = unpickled("arrays.pickle")
    counted = np.arange(6).reshape(2, 3)
    special = {"view": np.float32(counted).T[::-1], "scalar": np.array(5, np.int64)}
    assert len(arrays) == 15
    for name, array in arrays.items():
        assert (type(array), array.device) == (tw.Array, "cpu")
        expected = special[name] if name in special else counted.astype(name)
        np.testing.assert_array_equal(array.to_numpy(), expected, strict=True)
    assert others == [tw.bfloat16, tw.KernelType.FP4_MMA, tw.linalg.QRResult(1, 2)]


def test_pickled_quantized_tensors():
    quantized = unpickled("quantized.pickle")
    for name, library in [("numpy", np.ndarray), ("tilewright", tw.Array)]:
        q = quantized[name]
        assert (type(q), type(q.packed)) == (tw.QuantizedTensor, library)
        assert_same_bits(np.asarray(q.dequantize()), VALUES[name])
        assert_same_bits(np.asarray(q[1:].dequantize()), VALUES[name][1:])
    assert quantized["numpy"].input_scale.tolist() == [0.25, 0.5]
    assert (q.global_scale, q.input_scale) == (0.01, None)


@pytest.mark.parametrize("file", ["state_dict.pt", "modules.pt"])
def test_quantized_modules(file):
    torch = pytest.importorskip("torch")
    import tilewright.torch as layers

    if file == "modules.pt":
        modules = torch.load(FILES / file, weights_only=False)
        assert modules.linear.state_dict()["weight_scale"].shape == (5, 1)
        modules.load_state_dict(modules.state_dict())
    else:
        weight, bank = (tw.quantize(torch.ones(shape)) for shape in [(5, 16), (2, 16, 16)])
        linear = layers.QuantizedLinear(weight, torch.nn.Parameter(torch.zeros(5)))
        experts = layers.QuantizedExperts(bank, bank, bank)
        modules = torch.nn.ModuleDict({"linear": linear, "experts": experts})
        modules.load_state_dict(torch.load(FILES / file))

    x, ids, shares = (torch.from_numpy(VALUES[name]) for name in ("x", "ids", "shares"))
    with torch.no_grad():
        results = {"linear": modules.linear(x), "experts": modules.experts(x, ids, shares)}
    for name, result in results.items():
        np.testing.assert_allclose(result.numpy(), VALUES[name], rtol=0, atol=1e-5)


def test_the_json_of_bench():
    path, script = FILES / "bench.json", FILES.parents[2] / "benchmarks" / "targets.py"
    run = json.loads(path.read_text())
    assert run["format_version"] == 1
    command = [sys.executable, script, path, "--baseline", path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stderr == ""
    for row in run["rows"]:
        score = f"{row['score']:.3f}"
        assert re.search(rf"^{row['name']} +{score} +{score} ", done.stdout, re.MULTILINE)


def test_every_function_of_the_header_is_exported():
    header = (FILES / "include/tilewright/tilewright.h").read_text()
    names = re.findall(r"^TW_API .*?(tw_\w+)\(", header, re.MULTILINE)
    assert len(names) == header.count("TW_API")
    library = ctypes.CDLL(str(LIBRARY))
    assert [name for name in names if not hasattr(library, name)] == []


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_c_program(tmp_path):
    program = tmp_path / "program"
    command = ["cc", "-std=c99", f"-I{FILES / 'include'}", FILES / "program.c", "-o", program]
    command += [f"-L{LIBRARY.parent}", f"-Wl,-rpath,{LIBRARY.parent}", "-ltilewright", "-lm"]
    subprocess.run(command, check=True)
    done = subprocess.run([program], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, f"built for 0.1.0, ran on {tw.__version__}\n")
