"""The package as pip builds it from the sdist or a git URL, installed in a clean environment."""

import json
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from tests.helpers.needs import missing, model_path, need_program
from tvm_qcom import __version__, cli
from tvm_qcom.support import process

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as a repository of its own, with build output lying about."""
    git, folder = need_program("git"), tmp_path_factory.mktemp("packaging")
    if not (ROOT / ".git").exists():
        missing("this is not a git checkout")
    names = process.run([git, "ls-files", "-zco", "--exclude-standard"], cwd=ROOT).stdout.decode()
    for name in filter(lambda name: (ROOT / name).exists(), names.split("\0")[:-1]):
        (folder / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "clone" / name, follow_symlinks=False)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-nm", "Snapshot"]):
        process.run([git, *identity, *command], cwd=folder / "clone")
    for name in ("build/native/build.ninja", "tvm_qcom/lib/tvm-qcom-agent"):
        (folder / "clone" / name).parent.mkdir(parents=True)
        (folder / "clone" / name).touch()
    return folder / "clone"


@pytest.fixture(scope="module")
def sdist(clone):
    script = "from scikit_build_core.build import build_sdist; build_sdist('..')"
    process.run([sys.executable, "-c", script], cwd=clone)
    return next(clone.parent.glob("*.tar.gz"))


def build_wheel(source, folder, setting):
    options = [
        "--no-deps",
        "--no-build-isolation",
        "--no-cache-dir",
        f"--config-settings={setting}",
    ]
    process.run([*PIP, "wheel", *options, "-w", folder, source])
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def wheel(sdist):
    return build_wheel(sdist, sdist.parent, "cmake.build-type=None")


@pytest.fixture
def environment(wheel, tmp_path_factory):
    """A new virtual environment, which has the wheel, what that declares, and not even pip."""
    folder = tmp_path_factory.mktemp("installed")
    probe = ["download", "--no-deps", "--retries=0", "--timeout=20", "-d", folder, "platformdirs"]
    if process.run([*PIP, *probe], check=False).returncode:
        missing("pip's package index does not answer, so no clean environment can be filled")
    venv.create(folder / "my env", symlinks=True)
    python = folder / "my env/bin/python"
    process.run(
        [*PIP, "--python", python, "install", "--no-compile", wheel], env={"PYTHONPATH": ""}
    )
    return folder / "my env"


@pytest.fixture
def installed(environment, tmp_path, monkeypatch):
    """Runs the environment's ``tvm-qcom`` away from the checkout, and gives its JSON or error."""
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):  # Only what is imported gets compiled.
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TVM_QCOM_DEVICE", "emulator")
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        command = [environment / "bin/tvm-qcom", *arguments, "--json"]
        done = process.run(command, timeout=600, check=False)
        assert done.returncode == status and b"Traceback" not in done.stderr, done.stderr.decode()
        return done.stderr.decode() if status else json.loads(done.stdout)

    return run


@pytest.fixture
def layer(tmp_path):
    """Writes layer.onnx and samples/x.npy, and gives the output for that sample."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 19]>
        layer (float[16, 16] x) => (float[16, 32] y) { y = MatMul(x, w) }""")
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((16, 16), (16, 32)))
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "layer.onnx")
    (tmp_path / "samples").mkdir()
    np.save(tmp_path / "samples/x.npy", x)
    return x @ w


def test_the_sdist_holds_each_source_once_and_nothing_built(clone, sdist):
    tracked = process.run(["git", "ls-files", "-z"], cwd=clone).stdout.decode().split("\0")[:-1]
    sources = [name for name in tracked if not (clone / name).is_symlink()]
    with tarfile.open(sdist) as archive:
        names = [name.partition("/")[2] for name in archive.getnames()]
    assert sorted(names) == sorted([*sources, "PKG-INFO"])


def test_the_wheel_adds_one_name_and_holds_what_is_built_at_use_time(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    tops = {name.split("/")[0] for name in names}
    assert tops == {"tvm_qcom", f"tvm_qcom-{__version__}.dist-info"}
    wanted = ["py.typed", "schedules/family.py", "runtime_ext/emulator/guest/meter.S"]
    assert {f"tvm_qcom/{name}" for name in wanted} <= names


def test_a_git_url_gives_the_same_files(clone, wheel, tmp_path):
    uncompiled = build_wheel(f"git+{clone.as_uri()}", tmp_path, "wheel.cmake=false")
    wanted = [name for name in zipfile.ZipFile(wheel).namelist() if "/lib/" not in name]
    assert sorted(zipfile.ZipFile(uncompiled).namelist()) == sorted(wanted)


def check_imports(environment):
    script = """if True:
        import importlib, importlib.util, pkgutil, sys, tvm
        assert sys.modules["tvm_qcom._plugin"].__file__.startswith(sys.prefix)
        optional = ["pytest", "onnxruntime", "ai_edge_litert"]
        optional += ["gguf", "huggingface_hub", "jinja2", "safetensors", "tokenizers"]
        assert not any(map(importlib.util.find_spec, optional))
        for module in pkgutil.walk_packages(sys.modules["tvm_qcom"].__path__, "tvm_qcom."):
            try:
                if not module.name.endswith("__main__"):
                    print(importlib.import_module(module.name).__name__)
            except ModuleNotFoundError as error:
                assert error.name in optional"""
    imported = process.run([environment / "bin/python", "-c", script]).stdout.decode().split()
    assert {f"tvm_qcom.cli.{command}" for command in cli.COMMANDS} <= set(imported)


def check_hexagon(installed):
    model = model_path("tf2_mobilenet_v2_1.0_224_ptq.tflite")
    files = ["--input", model_path("chelsea.png"), "--labels", model_path("imagenet_labels.txt")]
    result = installed("run", model, *files, "--target", "hexagon")
    assert result["emulated"] and "Egyptian cat" in [entry["label"] for entry in result["top"]]


def check_adreno(installed, expected):
    installed("compile", "layer.onnx", "--target", "adreno", "-o", "layer.so")
    files = ["--input", "samples/x.npy", "--output", "y.npz"]
    assert "PoCL" in installed("run", "layer.so", *files)["device"]
    np.testing.assert_allclose(np.load("y.npz")["y"], expected, atol=1e-5)
    assert installed("report", "layer.so", "--html", "page.html")["macs"] == 16 * 16 * 32


def check_tuning(installed):
    search = ["--trials", "7", "--log", "log"]
    plot = ["--plot", "curve.png"]
    assert "pip install matplotlib" in installed("tune", "layer.onnx", *search, *plot, status=1)
    assert installed("tune", "layer.onnx", *search)["trials_run"] == 7
    (task,) = installed("logs", "show", "log")["best"]
    assert task["failed"] == 0
    assert installed("bench", "--no-kernels", "layer.onnx")["results"][0]["packets"] > 0


def check_serving(environment, installed):
    command = [environment / "bin/tvm-qcom", "serve", "--port", "0", "--device", "emulator"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            uri = server.stdout.readline().split()[-1].decode()
            assert installed("doctor", "--device", uri)["healthy"]
        finally:
            server.terminate()


def check_that_extras_are_asked_for(installed):
    quantize = ["quantize", "layer.onnx", "--samples", "samples", "-o", "int8.onnx"]
    assert "pip install onnxruntime" in installed(*quantize, status=1)
    verify = ["verify", model_path("ad01_int8.tflite")]
    assert "pip install ai-edge-litert" in installed(*verify, status=1)
    Path("chat.gguf").write_bytes(b"GGUF")
    assert "tvm-qcom[text]" in installed("generate", "chat.gguf", "--prompt", "Hello", status=1)


def test_the_wheel_works_with_only_what_it_declares(environment, installed, layer):
    """It is one test, so that parallel workers do not each fill an environment."""
    need_program("qemu-hexagon")
    check_imports(environment)
    check_adreno(installed, layer)
    check_tuning(installed)
    check_serving(environment, installed)
    check_hexagon(installed)
    check_that_extras_are_asked_for(installed)
