"""The commands for people who write flows and trees: validate and graph."""

import json
import sys
from pathlib import Path

import click

from flowengine.cli import options, targets, tree_files
from flowengine.cli.exits import Exit
from flowengine.cli.output import stdout_reserved, write_json, write_lines
from flowengine.observe.text import counted, one_line

_MOST_PROBLEMS = 100
_FORMAT_OF_SUFFIX = {".svg": "svg", ".dot": "dot", ".gv": "dot"}


@click.command()
@click.argument("trees", metavar="TREE...", nargs=-1, required=True, type=click.Path(exists=True))
@options.actions_option
@options.subroutines_option
@click.option("--rules", metavar="PATH", multiple=True, help="A JSON Schema that it must meet. Repeatable.")
@click.option("--strict", is_flag=True, help="Count warnings as errors.")
@options.json_option
def validate(
    trees: tuple[str, ...],
    actions: str | None,
    subroutines: tuple[str, ...],
    rules: tuple[str, ...],
    strict: bool,
    as_json: bool,
) -> Exit:
    """Check tree files, or folders of them, without running them."""
    from flowengine.trees import validate as problems_of

    with stdout_reserved(as_json):
        names = tree_files.find_actions(actions)
    found = {
        tree: problems_of(tree, actions=names, subroutines=subroutines or None, rules=rules) for tree in trees
    }
    is_valid = {tree: not any(strict or p.severity == "error" for p in found[tree]) for tree in found}
    if as_json:
        fields = ("severity", "file", "line", "column", "path", "message", "suggestion")
        listed = {tree: [{name: getattr(p, name) for name in fields} for p in found[tree]] for tree in found}
        write_json([{"tree": tree, "valid": is_valid[tree], "problems": listed[tree]} for tree in found])
    else:
        for tree, problems in found.items():
            errors = [problem for problem in problems if problem.severity == "error"]
            warnings = [problem for problem in problems if problem.severity != "error"]
            shown = problems if len(problems) <= _MOST_PROBLEMS else [*errors, *warnings][:_MOST_PROBLEMS]
            tally = [
                counted(len(some), noun) for some, noun in ((errors, "error"), (warnings, "warning")) if some
            ]
            tally += (
                [f"of which {len(shown)} are shown; --json lists all"] if len(shown) < len(problems) else []
            )
            verdict = ", ".join([f"{tree}: {'valid' if is_valid[tree] else 'not valid'}", *tally])
            write_lines(one_line(tree_files.as_options(str(line)), 2_000) for line in [*shown, verdict])
    return Exit.OK if all(is_valid.values()) else Exit.NO


@click.command()
@click.argument("target", metavar="APP:FLOW|TREE")
@click.option(
    "--format",
    "-f",
    "form",
    type=click.Choice(["mermaid", "dot", "svg"], case_sensitive=False),
    help="Default: by the suffix of --output, or else mermaid.",
)
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Fold past this many steps. Default: 150.")
@options.entry_option
@click.option("--actions", hidden=True, expose_value=False)  # not needed, but natural after `run`
@options.json_option
def graph(
    target: str,
    form: str | None,
    output: Path | None,
    limit: int | None,
    entry: str | None,
    as_json: bool,
) -> None:
    """Draw a flow, a workflow or a tree as Mermaid, DOT or SVG."""
    from flowengine.observe import diagrams

    with stdout_reserved():
        is_tree = tree_files.is_tree(target, entry)
        outline = tree_files.tree_outline(target, entry) if is_tree else targets.find_flow(target).outline()
    if as_json:
        from flowengine.cli.documents import of_outline

        text = json.dumps(of_outline(outline)) + "\n"
    else:
        form = form or _FORMAT_OF_SUFFIX.get(output.suffix.lower() if output else "", "mermaid")
        draw = {"mermaid": diagrams.to_mermaid, "dot": diagrams.to_dot, "svg": diagrams.to_svg}[form]
        text = draw(outline, limit=limit or diagrams.LIMIT)
    # Each format is UTF-8, whatever the terminal's encoding.
    if output is None:
        sys.stdout.buffer.write(text.encode())
    else:
        output.write_bytes(text.encode())


COMMANDS = [validate, graph]
