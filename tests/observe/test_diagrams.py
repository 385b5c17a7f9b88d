"""Diagrams show a flow's shape and a run's path, whatever their names and size."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pygraphviz
import pytest

from flowengine import (
    AnyOf,
    Call,
    DefinitionError,
    Edge,
    Engine,
    ForEachStep,
    Outline,
    ParallelStep,
    SequenceStep,
    Signal,
    Sleep,
    StaticFlowService,
    StaticFlowStep,
    TreeFlow,
    workflow,
)
from flowengine.observe.diagrams import to_dot, to_mermaid, to_svg
from flowengine.observe.trail import trail_of

NAMES = [
    '</text><script>"x"',
    "a\\N &amp; \\",
    "end",
    "**b** `c` $$x$$",
    "%%{init: 1}%% fa:fa-car #35;",
    "日本 ]",
]


def ok(name, **options):
    return StaticFlowStep(name, lambda step: None, **options)


def texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def arrows(outline):
    """By the labels at their ends, read back from the Mermaid. A dot is ''."""
    source = to_mermaid(outline)
    labels = {id: label.strip() for id, label in re.findall(r'(n\d+)[\[(]+"([^"<]*)', source)}
    return {(labels[a], labels[b]) for a, b in re.findall(r"(n\d+) -\.?->(?:\|.*\|)? (n\d+)", source)}


@pytest.fixture
def drawn(tmp_path):
    """Runs a flow, and gives its diagram's marks by path, with the diagram."""

    def drawn(flow):
        with Engine(tmp_path / "runs.db") as engine:
            detail = engine.inspect(engine.execute(flow).id)
            svg = to_svg(detail.outline, trail_of(detail, engine.history(detail.info.id)), style=False)
        steps = ElementTree.fromstring(svg).iterfind(".//*[@data-path]")
        return {
            g.get("data-path"): g.get("class").split()[2][3:] for g in steps if g.get("class").count(" ") > 1
        }, svg

    return drawn


def test_blocks_fork_and_join_and_handlers_rejoin():
    flow = StaticFlowService(
        ok("a", on_error=ok("mend")), ok("b"), ParallelStep("p", ok("c"), ok("d")), ok("e")
    )
    forks = {
        ("b", "p (parallel)"),
        ("p (parallel)", "c"),
        ("p (parallel)", "d"),
        ("c", ""),
        ("d", ""),
        ("", "e"),
    }
    assert arrows(flow.outline()) == {("a", "b"), ("a", "mend"), ("mend", "b")} | forks


def points_along(path):
    """Of an SVG path made of cubic curves."""
    corners = [complex(float(x), float(y)) for x, y in re.findall(r"([-\d.]+),([-\d.]+)", path)]
    for at in range(0, len(corners) - 1, 3):
        a, b, c, d = corners[at : at + 4]
        for t in (n / 40 for n in range(41)):
            yield (1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t**3 * d


def test_no_arrow_crosses_the_name_of_a_block():
    inner = SequenceStep("in order", ok("x"), AnyOf("whichever", Signal("y"), Signal("z")))
    block = ParallelStep("notify everybody in the firm", ok("mail"), ok("sms"), inner, on_error=ok("mend"))
    svg = ElementTree.fromstring(to_svg(StaticFlowService(ok("a"), block, ok("b")).outline()))
    names = [text for text in svg.iterfind(".//{*}text") if text.text.endswith(")")]
    lines = [path.get("d") for path in svg.iterfind(".//*[@class='fe-arrow']/{*}path")]
    assert len(names) == 3 and lines
    for name in names:
        x, y, half = float(name.get("x")), float(name.get("y")), len(name.text) * 2.5
        assert not [
            p for line in lines for p in points_along(line) if abs(p.real - x) < half and y - 9 < p.imag < y
        ]


@workflow
def rounds():
    for n in range(3):
        yield Call(f"try-{n}", abs, n)
    yield Signal("answer")
    yield Call("end", abs, 0)


def test_a_workflow_is_its_pauses_and_loops(drawn):
    assert len(arrows(rounds().outline())) == 4
    marks, svg = drawn(rounds())
    assert marks == {"try-{}": "complete", "answer": "waiting"}
    assert svg.count("fe-taken") == 3


@pytest.mark.parametrize("draw", [to_mermaid, to_dot, to_svg])
def test_a_flow_or_a_workflow_stands_for_its_outline(draw):
    assert draw(rounds) == draw(rounds()) == draw(rounds().outline())
    with pytest.raises(DefinitionError, match="needs a flow"):
        draw("app:flow")


def test_a_tree_marks_only_the_branch_taken(drawn):
    selectors = [{"ShouldSelect": "Py|1 > 2", "Child": "No"}, {"Child": "Yes"}]
    leaf = {"Type": "Leaf"}
    tree = {"Tree": {"Root": {"Type": "Selection", "ChildSelector": selectors}, "No": leaf, "Yes": leaf}}
    marks, svg = drawn(TreeFlow.load(tree, actions={}))
    assert marks == {"Root": "complete", "Yes": "complete"}
    assert svg.count("fe-taken") == 2 and "1 > 2" in texts(svg)
    assert TreeFlow.outline_of(tree) == TreeFlow.load(tree, actions={}).outline()


def test_a_waiting_run_is_marked_down_to_its_waits(drawn):
    each = ForEachStep("each", lambda _: list("1x3"), lambda text: Call("item", int, text, optional=True))
    race = AnyOf("race", Signal("yes"), Sleep("late", 999))
    marks, svg = drawn(StaticFlowService(ok("off", when=lambda _: False), each, race, ok("after")))
    assert marks == {"off": "skipped", "each": "complete"} | dict.fromkeys(
        ["race", "race/yes", "race/late"], "waiting"
    )
    assert {"2 complete", "1 failed"} <= set(texts(svg))
    assert not re.search(r"<style|(style|fill|stroke|id)=", svg)


def test_a_failed_run_shows_what_was_undone(drawn):
    flow = StaticFlowService(ok("book", undo=id), Call("pay", int, "x"), ok("after"))
    assert drawn(flow)[0] == {"book": "undone", "pay": "failed"}


def test_names_stay_text():
    steps = tuple(Outline(name, name) for name in [*NAMES, "a\nb\x1b\ud800"])
    edges = tuple(Edge(name, "end", name) for name in NAMES)
    outline = Outline("<top>", "flow", (Outline(NAMES[0], "tree", steps, edges),))
    expected = {*NAMES, r"a\nb\x1b\ud800"}
    assert expected <= set(texts(to_svg(outline))) and "<script" not in to_svg(outline)
    assert expected <= set(texts(pygraphviz.AGraph(string=to_dot(outline)).draw(format="svg", prog="dot")))
    labels = [part for label in re.findall(r'"([^"]*)"', to_mermaid(outline)) for part in label.split("<br>")]
    assert not any(re.search(r"[<>`*$%:&\\\]|]", label) for label in labels)
    assert expected <= {re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) for label in labels}


def test_folding_keeps_the_step_where_the_run_waits(drawn):
    flow = StaticFlowService(*(Signal("here") if n == 60 else ok(f"s{n}") for n in range(10_000)))
    marks, svg = drawn(flow)
    hidden = [int(text.split()[1].replace(",", "")) for text in texts(svg) if "more step" in text]
    assert marks["here"] == "waiting"
    assert len(texts(svg)) < 30 and len(texts(svg)) - len(hidden) + sum(hidden) == 10_000
    assert to_mermaid(flow.outline(), limit=10_000).count("-->") == 9_999


def random_outline(chance, name, depth):
    kind = chance.choice(["sequence", "parallel", "tree"] if depth else ["step", "wait", "each"])
    count = chance.choice([0, 1, 2, 5, 14]) if depth else 0
    children = tuple(random_outline(chance, f"s{n}", chance.randrange(depth)) for n in range(count))
    pairs = [chance.choices(children, k=2) for _ in range(2 * count)] if kind == "tree" else []
    handler = random_outline(chance, f"{name}!", depth // 2) if chance.random() < 0.1 else None
    return Outline(name, kind, children, tuple(Edge(a.name, b.name, "if") for a, b in pairs), "", handler)


def awkward_outlines():
    leaves = tuple(Outline(f"s{n}", "node") for n in range(10_000))
    deep = leaves[0]
    for _ in range(150):
        deep = Outline("in", "sequence", (deep, leaves[1]))
    yield deep
    yield Outline("empty", "flow")
    yield Outline("wide", "parallel", leaves)
    yield Outline("star", "tree", leaves, tuple(Edge("s0", leaf.name, leaf.name) for leaf in leaves))
    yield Outline(
        "dense", "tree", leaves[:99], tuple(Edge(f"s{a}", f"s{b}", "x") for a in range(99) for b in range(99))
    )
    yield from (random_outline(random.Random(seed), "top", 5) for seed in range(40))


def test_any_shape_is_drawn_small_and_from_any_thread(capfd):
    outlines = list(awkward_outlines())
    with ThreadPoolExecutor(4) as pool:
        sizes = [svg.count('"fe-step') for svg in pool.map(to_svg, outlines)]
    assert 0 < min(sizes) <= max(sizes) <= 300
    assert all(to_mermaid(outline).count("->") <= 500 for outline in outlines)  # Mermaid's own limit
    assert capfd.readouterr().err == ""
