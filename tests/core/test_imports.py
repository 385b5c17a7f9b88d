"""Imports point at `core`."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import flowengine

PACKAGE = Path(flowengine.__file__).parent
MAY_IMPORT = {
    "core": {"core"},
    "durable": {"core", "durable"},
    "workflows": {"core", "workflows"},
    "trees": {"core", "trees"},
    "observe": {"core", "durable", "observe"},
}


def parts_imported_by(file):
    package = ".".join(file.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(file.read_bytes())):
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            modules = [resolve_name("." * node.level + (node.module or ""), package)]
        for top, _, rest in (module.partition(".") for module in modules):
            if top == "flowengine":
                yield rest.partition(".")[0] or "the front door"


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_what_lies_below_it(part):
    imports = {
        (file.name, other) for file in (PACKAGE / part).rglob("*.py") for other in parts_imported_by(file)
    }
    assert imports
    assert {(name, other) for name, other in imports if other not in MAY_IMPORT[part]} == set()


def test_importing_the_package_loads_only_core():
    script = "import sys, flowengine; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert {name.split(".")[1] for name in loaded if name.startswith("flowengine.")} == {"core"}
    assert {"anyio", "asyncio", "cbor2", "sqlite3", "structlog"}.isdisjoint(loaded)


def test_every_exported_name_loads():
    assert [name for name in flowengine.__all__ if not hasattr(flowengine, name)] == []
    assert not hasattr(flowengine, "StaticFlow")
