"""Writes docs/api.md from the source's docstrings: `python -m tests.api_reference`."""

import inspect
from importlib import import_module
from pathlib import Path

import griffe

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "api.md"
MODULES = ["", ".durable", ".workflows", ".trees", ".ui", ".testing"]
INTRODUCTION = """# API reference

Every public name, from its docstring. `**options` are [the step options](flows.md#options), and a duration is
seconds or a `timedelta`. A method ending in `_async` is the awaitable form of the one without. To regenerate this
page, run `python -m tests.api_reference`."""
NOT_MADE_BY_USERS = {"ActionContext", "ExecuteState", "FlowRun", "TreeFlow", "Workflow", "WorkflowFlow"}
MADE_FROM_FIELDS = {"ActionResponse", "Edge", "Limits", "Outline", "Retry", "WaitFor"}
SUMMARISED = {"StoreContract"}


def signature(function):
    parts, has_star = [], False
    for parameter in function.parameters:
        prefix = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.kind.value == "keyword-only" and not has_star:
            parts.append("*")
        has_star |= prefix == "*" or parameter.kind.value == "keyword-only"
        default = "" if prefix or parameter.default is None else f"={parameter.default}"
        if parameter.name not in ("self", "cls"):
            parts.append(prefix + parameter.name + ("=..." if default.startswith("=_") else default))
    return f"({', '.join(parts)})"


def _default(field):
    return (
        "" if field.default is field.empty else f"={getattr(field.default, '__name__', repr(field.default))}"
    )


def text(thing):
    return thing.docstring.value if thing.docstring else ""


def members(cls, public):
    """Its own, and those of bases that have no entry of their own."""
    found = {}
    for base in [cls, *(base for base in cls.mro() if base.name not in public)]:
        documented = {name for other in cls.mro() if other.name in public for name in other.all_members}
        for name, member in base.members.items():
            if not name.startswith("_") and (member.docstring or name not in documented):
                found.setdefault(name, member)
    return found


def entry(name, thing, public):
    maker = thing if thing.is_function else thing.members.get("__init__")
    shown = name + (signature(maker) if maker and name not in NOT_MADE_BY_USERS else "")
    if name in MADE_FROM_FIELDS:
        fields = inspect.signature(getattr(import_module(thing.module.path), name)).parameters.values()
        shown = f"{name}({', '.join(field.name + _default(field) for field in fields)})"
    bases = [base.name for base in thing.mro() if base.name in public][:1] if thing.is_class else []
    lines = [f"### `{shown}`", "", "".join(f"A `{base}`. " for base in bases) + text(thing)]
    rows, plain = [], []
    for key, member in members(thing, public).items() if thing.is_class and name not in SUMMARISED else ():
        is_method = member.is_function and not any(str(each.value) == "lazy" for each in member.decorators)
        call = f"`{key}{signature(member) if is_method else ''}`"
        if text(member):
            rows.append(f"| {call} | {' '.join(text(member).split())} |".replace("`|`", "`\\|`"))
        else:
            plain.append(f"`{key}`" if key.endswith("_async") else call)
    if rows:
        lines += ["", "| Member | |", "|---|---|", *rows]
    if plain:
        lines += ["", f"{'Also' if rows else 'Members'}: {', '.join(plain)}."]
    return "\n".join(lines)


def reference():
    package = griffe.load("flowengine", search_paths=[ROOT], allow_inspection=False)
    exports = {suffix: import_module(f"flowengine{suffix}").__all__ for suffix in MODULES}
    public = {name for names in exports.values() for name in names}
    sections, seen = [INTRODUCTION], set()
    for suffix, names in exports.items():
        sections.append(f"## `flowengine{suffix}`")
        for name in sorted(set(names) - seen, key=str.lower):
            thing = package[f"{suffix}.{name}".lstrip(".")]
            sections.append(entry(name, thing.final_target if thing.is_alias else thing, public))
        seen.update(names)
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
