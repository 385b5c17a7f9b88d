import sys
import types

import pytest

from flowengine.core import registry

IMPORTS = "import attrs, dataclasses, enum, pydantic, typing\n"


@pytest.fixture
def define(monkeypatch):
    """Makes a module from source, in place of any earlier one, as a new release of a program would."""

    def define(source, name="shop"):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(IMPORTS + source, vars(module))
        return module

    names = dict(registry.classes_by_name)
    yield define
    registry.classes_by_name.clear()
    registry.classes_by_name.update(names)
