"""What the notebooks share: a scratch folder, the command line, and two kinds of picture."""

import atexit
import contextlib
import io
import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from tvm_qcom import cli


def enter_scratch_folder() -> None:
    """Work in a new folder, which goes when the notebook's kernel ends."""
    folder = tempfile.mkdtemp(prefix="tvm-qcom-tutorial-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.chdir(folder)


def shell(line: str) -> Any:
    """Run a ``tvm-qcom`` command and show what it prints, or with ``--json`` return its object.

    Unlike Jupyter's ``!``, it raises if the command fails, and does not import TVM anew.
    """
    arguments = shlex.split(line.removeprefix("tvm-qcom "))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = cli.main(arguments)
    if status:
        raise RuntimeError(f"{line}: exit status {status}\n{printed.getvalue()}")
    if "--json" in arguments:
        return json.loads(printed.getvalue())
    print(printed.getvalue(), end="")
    return None


def show_pictures(pictures: np.ndarray, titles: Sequence[object]) -> None:
    """Grey NHWC pictures, in a row."""
    _, row = plt.subplots(1, len(pictures), figsize=(0.8 * len(pictures), 1.2), squeeze=False)
    for axes, picture, title in zip(row[0], pictures, titles, strict=True):
        axes.imshow(picture[..., 0], cmap="gray")
        axes.set_title(str(title))
        axes.set_axis_off()
    plt.show()


def show_bars(counts: Mapping[str, float], unit: str) -> None:
    """A labelled bar for each count."""
    _, axes = plt.subplots(figsize=(6.4, 0.8 + 0.4 * len(counts)), layout="constrained")
    axes.bar_label(axes.barh(list(counts), list(counts.values())), fmt="{:,.0f}", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.25)
    axes.locator_params("x", nbins=5, integer=True)
    axes.set_xlabel(unit)
    plt.show()
