"""Imports point one way: down the table of layers in docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def sources():
    """Each source file, and the top-level module of ``tvm_qcom`` that it belongs to."""
    package = ROOT / "tvm_qcom"
    own = {path: Path(path.relative_to(package).parts[0]).stem for path in package.rglob("*.py")}
    return own | dict.fromkeys((ROOT / "schedules").rglob("*.py"), "schedules")


def imports(path):
    """The full name of all that a file imports, in its functions too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def documented_depths():
    text = (ROOT / "docs/architecture.md").read_text()
    rows = text.partition("| Layer | Modules |")[2].partition("\n\n")[0].splitlines()
    return {name: depth for depth, row in enumerate(rows) for name in re.findall(r"`(\w+)`", row)}


def test_every_module_has_a_layer_and_imports_only_from_those_below():
    depths, files = documented_depths(), sources()
    assert set(depths) == set(files.values())
    upward = []
    for path, module in files.items():
        for name in imports(path):
            package, _, rest = name.partition(".")
            first = rest.partition(".")[0]
            imported = first if first in depths else "__init__"
            if package == "tvm_qcom" and imported != module and depths[imported] <= depths[module]:
                upward.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not upward
