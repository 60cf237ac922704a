"""The command line, as a user meets it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw
from tilewright import cli
from tilewright.bench.suites import SUITES


def tilewright(*arguments, hidden=(), **environment):
    """Runs `python -m tilewright` as if the `hidden` packages were not installed."""
    program = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({hidden!r}));"
        "runpy.run_module('tilewright', run_name='__main__')"
    )
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )


def test_version():
    assert tilewright("--version").stdout == f"tilewright {tw.__version__}\n"


def test_info_names_the_cmake_package():
    folder = Path(tilewright("info", "--cmake-dir", COLUMNS="20").stdout.removesuffix("\n"))
    assert "tilewright::tilewright" in (folder / "tilewrightConfig.cmake").read_text()
    assert f'"{tw.__version__}"' in (folder / "tilewrightConfigVersion.cmake").read_text()


PROGRAM = """
import atexit, pickle, sys
class Own: ...
print(sys.argv, sys.path, __file__, __package__, type(__builtins__), "numpy" in sys.modules)
atexit.register(lambda: print(sys.argv[0], pickle.dumps(Own())))
sys.exit(3)
"""


@pytest.mark.parametrize("program", ["app/__main__.py", "app", "-m app", "-m absent"])
def test_run_starts_a_program_as_python_does(tmp_path, program):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(PROGRAM)

    def outcome(*before):
        done = subprocess.run(
            [sys.executable, *before, *program.split(), "-h"],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout, done.stderr

    assert outcome("-m", "tilewright", "run") == outcome()


@pytest.mark.parametrize(("name", "version"), [("torch", "2.8.1+cu128"), ("jax", "0.9.12")])
def test_run_leaves_alone_a_framework_that_is_too_old(tmp_path, name, version):
    (tmp_path / f"{name}.py").write_text(f"__version__ = {version!r}")
    (tmp_path / "app.py").write_text(f"import {name}; print('ran')")
    done = tilewright("run", str(tmp_path / "app.py"))
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    assert f"{name} keeps its own kernels" in done.stderr
    assert f"not {version}" in done.stderr


def test_info_shows_the_best_device_or_why_there_is_no_gpu():
    done = tilewright("info", COLUMNS="300")
    assert done.returncode == 0, done.stderr
    assert tw.get_device_capabilities().name in done.stdout
    assert ", ".join(tw.available_tiers()) in done.stdout
    assert tw.cuda_unavailable_reason() in done.stdout


def test_info_goes_on_past_a_gpu_that_cannot_be_used(monkeypatch, capsys):
    devices = {"cuda:1": tw.DeviceCapabilities.for_sm(90), "cpu": tw.get_device_capabilities("cpu")}

    def capabilities(device):
        if device not in devices:
            raise tw.CudaError(f"{device} cannot be used: too old")
        return devices[device]

    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.setattr(tw, "cuda_device_count", lambda: 2)
    monkeypatch.setattr(tw, "get_device_capabilities", capabilities)
    monkeypatch.setattr(tw, "available_tiers", lambda device: [capabilities(device).tier])
    assert cli.main(["info"]) == 0
    shown = capsys.readouterr().out
    assert "cuda:0 cannot be used: too old" in shown
    assert "wgmma_bf16" in shown


def test_the_demo_needs_no_framework(device):
    done = tilewright("demo", "--device", device, hidden=("torch", "jax", "matplotlib"))
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [row for suite in SUITES for row in suite.demo if row.device == device]
    cases = [case for row in rows for case in row.cases]
    assert all(case.label in done.stdout for case in cases)
    if device == "cpu":  # where the peer is NumPy
        for case in cases:
            (line,) = [line for line in done.stdout.splitlines() if f"  {case.label} " in line]
            _, ours, peer, ratio = map(float, line.replace(case.label, "").split()[:4])
            assert ratio == pytest.approx(peer / ours, abs=0.06)
    assert f"{len(cases)} of {len(cases)} results match float64" in done.stdout


def test_bench_writes_a_table_json_and_a_chart(tmp_path):
    pytest.importorskip("matplotlib")
    figures, chart = tmp_path / "run.json", tmp_path / "run.png"
    done = tilewright("bench", "cpu-fused", "--rounds", 1, "--json", figures, "--plot", chart)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\x1b" not in done.stdout
    assert chart.read_bytes().startswith(b"\x89PNG")

    report = json.loads(figures.read_text())
    assert report["format_version"] == 2
    assert not re.search("floor|goal|verdict", figures.read_text() + done.stdout)
    assert report["device"]["name"] == tw.get_device_capabilities().name
    assert report["versions"]["tilewright"] == tw.__version__
    (row,) = report["rows"]
    first, second = row["cases"]
    assert row["ratio"] == pytest.approx((first["ratio"] * second["ratio"]) ** 0.5)
    for case in row["cases"]:
        assert case["ratio"] == pytest.approx(case["peer_us"] / case["ours_us"])
        assert case["plain_us"] > 0
        assert any(case["label"] in s and case["kernel"] in s for s in done.stdout.splitlines())


def test_bench_draws_the_named_rows_of_saved_runs(tmp_path, capsys):
    matplotlib = pytest.importorskip("matplotlib")
    released = Path(__file__).parent / "released/0.1.0/bench.json"
    run = json.loads(released.read_text())
    row = run["rows"][0]
    later, chart = tmp_path / "later.json", tmp_path / "chart.svg"
    rows = [row | {"name": name, "title": f"${name}$ row", "ratio": 2.5} for name in ("a", "b")]
    later.write_text(json.dumps(run | {"format_version": 2, "rows": rows}), encoding="utf-8-sig")

    def draw(*names, source=later):
        return cli.main(
            ["bench", f"--from={released}", f"--from={source}", f"--plot={chart}", *names]
        )

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert draw("b", row["name"]) == 0
    texts = re.findall(r">([^<]+)</text>", chart.read_text())
    wanted = ["$b$ row", "2.50x", row["title"], f"{row['ratio']:.2f}x"]
    assert [text for text in texts if text in [*wanted, "$a$ row"]] == wanted

    assert draw("c") == 2
    assert "named 'c'" in capsys.readouterr().err
    (broken := tmp_path / "broken.json").write_text(json.dumps(run | {"rows": [{"name": "b"}]}))
    assert draw("b", source=broken) == 2
    assert "a row that lacks" in capsys.readouterr().err
    assert draw(source=chart) == 2
    assert "chart.svg is not JSON" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "options", "word"),
    [
        ([], {}, "info"),
        (["benchmark"], {}, "benchmark"),
        (["info", "--json"], {}, "--json"),
        (["demo", "--device", "tpu"], {}, "tpu"),
        (["demo", "--device", "cuda"], {"CUDA_VISIBLE_DEVICES": ""}, "demo"),
        (["demo", "--device", "cpu"], {"TILEWRIGHT_ALLOW_TF32": "2"}, "TILEWRIGHT_ALLOW_TF32"),
        (["bench", "matmull", "--device", "cpu"], {}, "fused"),
        (["bench", "skinny", "--device", "cpu"], {}, "needs a GPU"),
        (["bench", "scheduler", "--device", "cpu"], {}, "needs a GPU"),
        (["bench", "--round", "1"], {}, "--round"),
        (["bench", "--rounds", "0"], {}, "positive"),
        (["bench", "--json", "absent/run.json"], {}, "absent"),
        (["bench", "--json", "/"], {}, "folder"),
        (["bench", "--from", "run.json"], {}, "--plot"),
        (["bench", "--plot", "run.txt"], {}, ".png"),
        (["bench", "--plot", "run.png"], {"hidden": ("matplotlib",)}, "matplotlib"),
    ],
    ids=str,
)
def test_a_mistake_gets_one_line(arguments, options, word):
    done = tilewright(*arguments, **options)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert word in line
