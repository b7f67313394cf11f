"""What the package imports: the layers of docs/architecture.md, and declared dependencies."""

import ast
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def sources():
    """Each source file, and its dotted name inside ``tvm_qcom``."""
    package = ROOT / "tvm_qcom"
    own = {path: path.relative_to(package) for path in package.rglob("*.py")}
    own |= {path: path.relative_to(ROOT) for path in (ROOT / "schedules").rglob("*.py")}
    return {path: ".".join(inner.with_suffix("").parts) for path, inner in own.items()}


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
    names = (re.findall(r"`([\w.]+)`", row) for row in rows)
    return {name: depth for depth, row in enumerate(names) for name in row}


def test_every_module_has_a_layer_and_imports_only_from_those_below():
    depths = documented_depths()
    files = {path: name for path, name in sources().items() if name != "compiler.__init__"}

    def listed_as(name):
        return next((entry for entry in depths if f"{name}.".startswith(f"{entry}.")), None)

    assert set(depths) == set(map(listed_as, files.values()))
    upward = []
    for path, own in files.items():
        module = listed_as(own)
        for name in imports(path):
            package, _, rest = name.partition(".")
            imported = listed_as(rest) or "__init__"
            if package == "tvm_qcom" and imported != module and depths[imported] <= depths[module]:
                upward.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not upward


def test_the_declared_dependencies_are_those_that_are_used():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = project["dependencies"] + extras["oracles"] + extras["plot"] + extras["text"]
    modules = {name.partition(".")[0] for path in sources() for name in imports(path)}
    modules -= {"tvm_qcom", "pytest", *sys.stdlib_module_names}  # Only users' tests need pytest.
    modules -= {"torch"}  # Only from_pytorch imports it, for a caller who has a model of it.
    modules |= {"ziglang"}  # It is run as a program.
    owners = metadata.packages_distributions()
    used = {canonicalize_name(owners[module][0]) for module in modules}
    assert used == {canonicalize_name(Requirement(line).name) for line in declared}
