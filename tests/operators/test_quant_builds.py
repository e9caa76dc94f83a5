"""The two quantisation operators as ops_build makes them, for the CPU and for each SOC."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import standin

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
ROTATE, MATMUL = BOTH = ("rotate_quant", "all_to_all_quant_matmul")
CHIPS = {
    "ascend910b": "Ascend910B3",
    "ascend910_93": "Ascend910_9382",
    "ascend950": "Ascend950PR_9599",
}


def python(*arguments, env):
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Tree:
    """A copy of the two operators, and the environment in which they are built."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        for name in (*BOTH, "common"):
            shutil.copytree(ROOT / "ops" / name, folder / "ops" / name)
        for name in ("ops_init.py", "pyproject.toml"):
            shutil.copy(ROOT / "ops" / name, folder / "ops")

    def build(self, soc, *options):
        """Return the wheel, and each operator's status."""
        # For the CPU, the developer's cache has what `tools/dev test` has just built.
        cache = [] if soc == "cpu" else ["--cache-dir", self.folder / "cache"]
        places = ["-C", self.folder / "ops", *cache]
        command = ["-m", "amct_build", *places, "--soc", soc, "--json", *options]
        report = json.loads(python(*command, env=self.environment))
        return report["wheel"], {entry["name"]: entry["status"] for entry in report["operators"]}

    def install(self, wheel, name, **variables):
        """Unpack a wheel, and return an environment that imports it."""
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.folder / name)
        paths = [str(self.folder / name), self.environment.get("PYTHONPATH")]
        return {**self.environment, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **variables}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return Tree(tmp_path_factory.mktemp("cpu"), dict(os.environ))


@pytest.fixture(scope="module")
def on_cpu(tree):
    wheel, _ = tree.build("cpu")
    return tree.install(wheel, "site", GLOO_SOCKET_IFNAME="lo")


@pytest.fixture(scope="module")
def npu_tree(tmp_path_factory):
    home = standin.make_toolkit(tmp_path_factory.mktemp("toolkit"))
    standin.add_libraries(home)
    return Tree(tmp_path_factory.mktemp("npu"), standin.npu_environment(home))


@pytest.fixture(scope="module")
def on_soc(npu_tree):
    return {
        soc: npu_tree.install(npu_tree.build(soc)[0], soc, STANDIN_CHIP=chip)
        for soc, chip in CHIPS.items()
    }


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("name", BOTH)
def test_cpu_wheel_ships_a_typed_package(tree, name):
    shipped = {path.name for path in (tree.folder / "site/amct_ops" / name).glob("*.*")}
    modules = {path.name for path in (ROOT / "ops" / name).glob("python/*/*.py")}
    assert shipped == {"__init__.py", *modules, "py.typed", f"lib{name}_ops.so"}


def test_example_shows_that_the_rotation_helps(on_cpu):
    output = python(ROOT / "examples/hadamard_rotation.py", env=on_cpu)
    rows = re.findall(r"^(\w+) +([\d.]+)% +([\d.]+)%$", output, re.MULTILINE)
    errors = {name: (float(plain), float(rotated)) for name, plain, rotated in rows}
    assert list(errors) == ["int8", "int4", "mxfp4"]
    assert all(0 < rotated < 0.8 * plain for plain, rotated in errors.values())
    assert errors["int8"][1] < 2


def test_language_model_example_shows_that_the_rotation_helps(on_cpu):
    example = ROOT / "examples/language_model_perplexity.py"
    output = python(example, "--tokens", "128", env=on_cpu)
    rows = re.findall(r"^(float|int4|mxfp4) +([\d. ]+)$", output, re.MULTILINE)
    figures = {name: [float(cell) for cell in cells.split()] for name, cells in rows}
    [in_float] = figures["float"]
    plain, rotated = figures["int4"]
    assert 10 < in_float < rotated < 4 * in_float
    assert plain > 5 * rotated
    assert in_float < min(figures["mxfp4"])


def test_a_change_to_the_shared_quantisers_makes_both_stale(tree, on_cpu):
    def stale_after_editing(name):
        path = tree.folder / "ops" / name
        original = path.read_text()
        path.write_text(original + "inline int Added() { return 1; }\n")
        try:
            _, statuses = tree.build("cpu", "--dry-run")
        finally:
            path.write_text(original)
        assert statuses.keys() == set(BOTH)
        return {name for name, status in statuses.items() if status == "built"}

    assert stale_after_editing("common/quant/rows.h") == set(BOTH)
    assert stale_after_editing("common/quant/formats.h") == set(BOTH)
    assert stale_after_editing("rotate_quant/op_kernel/mx.h") == {ROTATE}
    assert stale_after_editing("all_to_all_quant_matmul/op_kernel/weights.h") == {MATMUL}


LIST_KERNELS = """
import importlib, pkgutil, amct_ops, torch, torch_npu
for name in sorted(m.name for m in pkgutil.iter_modules(amct_ops.__path__) if "quant" in m.name):
    importlib.import_module(f"amct_ops.{name}")
    has = getattr(torch.ops.amct, name).default.has_kernel_for_dispatch_key
    print(name, *(k for k in ("CPU", "Meta", "PrivateUse1") if has(getattr(torch.DispatchKey, k))))
y, _ = amct_ops.rotate_quant.rotate_quant(torch.ones(1, 8).half(), torch.eye(8).half())
print(y.sum().item())
"""


@pytest.mark.parametrize("soc", CHIPS)
def test_each_soc_gets_the_operators_that_it_supports(on_soc, soc):
    names = [ROTATE] if soc == "ascend910_93" else [MATMUL, ROTATE]
    lines = python("-c", LIST_KERNELS, env=on_soc[soc]).splitlines()
    assert lines == [*(f"{name} CPU Meta PrivateUse1" for name in names), str(8 * 127)]


def run_checks(*scripts, env):
    paths = [HERE / script for script in scripts]
    output = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *paths, env=env)
    assert re.search(r"^\d+ passed", output, re.MULTILINE)


def test_agreement_with_the_real_torch_npu(on_soc):
    scripts = "quant_with_torch_npu.py", "quant_compiled_for_npu.py"
    run_checks(*scripts, env={**on_soc["ascend950"], "STANDIN_DEVICES": "1"})


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    """A folder with a libopapi.so that records its calls."""
    folder = tmp_path_factory.mktemp("opapi")
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    source = HERE / "quant_opapi.cpp"
    subprocess.run(["g++", *flags, source, "-o", folder / "libopapi.so"], check=True)
    return folder


@pytest.mark.parametrize("soc", CHIPS)
def test_what_the_real_torch_npu_gives_to_cann(on_soc, recorder, soc):
    environment = {**on_soc[soc], "STANDIN_DEVICES": "1"}
    environment["LD_LIBRARY_PATH"] = f"{recorder}:{environment['LD_LIBRARY_PATH']}"
    run_checks("quant_with_recorded_cann.py", env=environment)


def test_an_older_torch_npu_is_used_where_it_can_be_and_named_where_not(npu_tree, on_soc):
    environment = {**on_soc["ascend950"], "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    script, wheel = HERE / "quant_with_old_torch_npu.py", npu_tree.folder / "ascend950"
    advice = "; torch_npu 2.13 has it"
    theirs = f"{ROTATE}: the installed torch_npu's npu_{ROTATE}"
    assert python(script, wheel, env=environment).splitlines() == [
        f"{MATMUL}: the installed torch_npu has no npu_{MATMUL}{advice}",
        f"{ROTATE}: the installed torch_npu has no npu_{ROTATE}{advice}",
        f"{ROTATE} gave 23",
        f"{theirs} does not take `Tensor? alpha`{advice}",
        f"{theirs} does not take `int? scale_alg`{advice}",
        f"{theirs} needs an argument that this wheel does not know: novelty",
    ]
