"""Every notebook runs from top to bottom. Its own assertions check the results."""

import shutil
import sys
from pathlib import Path

import nbformat
import pytest

from tests.helpers.needs import need_program
from tvm_qcom.support import storage

TUTORIALS = Path(__file__).parents[1] / "tutorials"
NOTEBOOKS = sorted(path.name for path in TUTORIALS.glob("*.ipynb"))
LONG = ("10_generating_text.ipynb",)
"""tests/language/test_smollm2.py asks the same model the same question."""


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_listed_and_stored_without_outputs(name):
    assert f"({name})" in (TUTORIALS / "README.md").read_text()
    notebook = nbformat.read(TUTORIALS / name, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.long] * (n in LONG)) for n in NOTEBOOKS]
)
def test_a_notebook_runs_and_draws(name, tmp_path, monkeypatch):
    from nbclient import NotebookClient

    need_program("qemu-hexagon")
    folder = shutil.copytree(TUTORIALS, tmp_path / "tutorials")
    # Tuning logs stay in here. Compiled runtimes and kernels are shared with the other tests.
    storage.cache_folder().mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache").symlink_to(storage.cache_folder())
    for variable in ("TVM_QCOM_HOME", "IPYTHONDIR", "JUPYTER_DATA_DIR", "TMPDIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.delenv("MPLBACKEND", raising=False)

    notebook = nbformat.read(folder / name, as_version=4)
    NotebookClient(notebook, timeout=600).execute(cwd=folder)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
