"""The dashboard: see and operate the runs of a store from a browser. Needs the `ui` extra."""

try:
    import jinja2  # noqa: F401
    import pygraphviz  # type: ignore[import-untyped]  # noqa: F401
    import starlette  # noqa: F401
    import uvicorn  # noqa: F401
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        f'the dashboard needs {missing.name}: in a clone of flowengine, run pip install ".[ui]"',
        name=missing.name,
    ) from None

from flowengine.ui.app import create_app
from flowengine.ui.server import serve

__all__ = ["create_app", "serve"]
