"""Runs the cases whose `module.function` contains a filter, or all, and prints one table."""

import argparse
import os
import pkgutil
import sys
import traceback
from importlib import import_module

import benchmarks
from benchmarks.harness import CASES, Row

NO_TELEMETRY = {"DO_NOT_TRACK": "1", "BURR_TELEMETRY_ENABLED": "false", "LANGSMITH_TRACING": "false"}
VERDICTS = {True: "met", False: "MISSED", None: ""}


def table(rows: list[Row]) -> str:
    """The rows as Markdown, aligned so that it also reads in a terminal."""
    lines = [("case", "ours", "peer", "ratio", "target", "result", "note")]
    lines += [(r.case, r.ours, r.peer, r.ratio, r.target, VERDICTS[r.met], r.note) for r in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("filter", nargs="*", help="such as `flows` or `flows.sync_chain`")
    filters = parser.parse_args().filter
    os.environ.update(NO_TELEMETRY)  # before any peer is imported
    modules = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if not m.name.startswith("_")]
    named = [text.partition(".")[0] for text in filters]
    for module in named if named and set(named) <= set(modules) else modules:
        import_module(f"benchmarks.{module}")
    cases = {f"{case.__module__.removeprefix('benchmarks.')}.{case.__name__}": case for case in CASES}
    chosen = [name for name in cases if not filters or any(text in name for text in filters)]
    if not chosen:
        parser.error(f"no case matches; choose from {', '.join(cases)}")
    rows: list[Row] = []
    broken = False
    for name in chosen:
        print(f"measuring {name}", file=sys.stderr)
        try:
            rows.extend(cases[name]())
        except Exception as error:  # the other cases' figures are still wanted
            traceback.print_exc()
            rows.append(Row(name, "error", met=False, note=f"{error!r:.80}"))
            broken = True
    print(table(rows))
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
