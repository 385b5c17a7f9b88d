"""Decision trees: one condition, one node, and large trees."""

import json
import tempfile
from contextlib import contextmanager
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from types import SimpleNamespace

from benchmarks.durable import fresh_burr
from benchmarks.flows import burr_app
from benchmarks.harness import Side, case, compare, fsync_note
from benchmarks.workflows import fresh_engine
from flowengine.trees import TreeFlow, TreeOutcome
from flowengine.trees.expressions import compile_expression
from flowengine.trees.session import Session, Tally

NODES = 100
CALLS = 1000
FAULT = {"fault": {"kind": "disk", "count": 4, "zones": ["east", "west"]}, "drained": False}
CONDITIONS = {
    "comparison": (
        'Py|TreeInput.fault.kind == "disk"',
        'C#|TreeInput.fault.kind == "disk"',
        'fault.kind == "disk"',
    ),
    "last response": (
        'Py|Session.get_last_action_response().status == "Success"',
        'C#|Session.GetLastActionResponse().Status == "Success"',
        'last.status == "Success"',
    ),
    "three tests": (
        'Py|TreeInput.fault.kind == "disk" and TreeInput.fault.count > 3 and not TreeInput.drained',
        'C#|TreeInput.fault.kind == "disk" && TreeInput.fault.count > 3 && !TreeInput.drained',
        'fault.kind == "disk" && fault.count > 3 && !drained',
    ),
    "methods and arithmetic": (
        'Py|TreeInput.fault.kind.startswith("di") and "east" in TreeInput.fault.zones'
        " and TreeInput.fault.count * 2 + 1 == 9",
        'C#|TreeInput.fault.kind.StartsWith("di") && TreeInput.fault.zones.Contains("east")'
        " && TreeInput.fault.count * 2 + 1 == 9",
        'fault.kind.startsWith("di") && "east" in fault.zones && fault.count * 2 + 1 == 9',
    ),
    "reading the user context": (
        'Py|UserContext.resource_type == "Container"',
        'C#|UserContext.ResourceType == "Container"',
        'fleet.resource_type == "Container"',
    ),
    "calling the user context": (
        'Py|UserContext.spare_count("east") > 1',
        'C#|UserContext.SpareCount("east") > 1',
        'spare_count("east") > 1',
    ),
}


class Fleet:
    def __init__(self):
        self.resource_type, self.spares = "Container", {"east": 3}

    def spare_count(self, zone):
        return self.spares[zone]


def repeated(evaluate, given):
    return lambda: all(map(evaluate, [given] * CALLS))


@case
def condition():
    """CEL gets its quickest way in: a compiled program, and a context that is already converted."""
    import cel

    fleet = Fleet()
    walked = SimpleNamespace(kept={"response:a": ("Success", 0, None, None), "last": "a"}, last=None)
    scope = Session(walked, FAULT, fleet, Tally(), 0).scope(None)
    context = cel.Context(
        FAULT | {"last": {"status": "Success"}, "fleet": vars(fleet)}, {"spare_count": fleet.spare_count}
    )
    for title, (*ours, theirs) in CONDITIONS.items():
        peer = Side(repeated(cel.compile(theirs).execute, context), "CEL", target=2)
        for text in ours:
            side = Side(repeated(compile_expression(text, {}).program.evaluate, scope))
            yield from compare(
                f"{text[:2]} condition, {title}", side, peer, expect=True, per=CALLS, rounds=30
            )


def chain(length, acting=False):
    """Each node tests a condition of its own, so no compiled expression is shared."""
    nodes = {}
    for here, there in pairwise(range(length + 1)):
        selectors = [{"ShouldSelect": f"Py|TreeInput.n < {there}", "Child": f"n{there}"}]
        nodes[f"n{here}"] = {"Type": "Selection", "ChildSelector": selectors}
        if acting:
            nodes[f"n{here}"] |= {"Type": "Action", "Actions": {f"a{here}": {"Action": "Add"}}}
    return {"RootTreeNodeKey": "n0", "Tree": nodes | {f"n{length}": {"Type": "Leaf"}}}


def add(action):
    action.context["added"] = action.context.get("added", 0) + 1


def load(source):
    return TreeFlow.load(source, actions={"Add": add})


def last_node(flow):
    return TreeOutcome.of(flow.execute({"n": 0})).node


async def last_node_async(flow):
    return TreeOutcome.of(await flow.execute_async({"n": 0})).node


def burr_graph(acting):
    from burr.core import GraphBuilder, action, expr

    @action(reads=[], writes=[])
    def nothing(state):
        return state

    @action(reads=["added"], writes=["added"])
    def adding(state):
        return state.update(added=state.get("added", 0) + 1)

    steps = {f"n{number}": adding if acting else nothing for number in range(NODES)}
    edges = [(f"n{here}", f"n{there}", expr(f"n < {there}")) for here, there in pairwise(range(NODES + 1))]
    return GraphBuilder().with_actions(**steps, **{f"n{NODES}": nothing}).with_transitions(*edges).build()


def burr_last_node(app):
    return app.run(halt_after=[f"n{NODES}"])[0].name


async def burr_last_node_async(app):
    return (await app.arun(halt_after=[f"n{NODES}"]))[0].name


@case
def nodes():
    """Burr's application is built outside the timing."""
    for kind, acting, target in ("selection", False, 4), ("action", True, None):
        flow, graph = load(chain(NODES, acting)), burr_graph(acting)
        fresh = contextmanager(lambda graph=graph: (yield burr_app(graph)))
        ways = [("", last_node, burr_last_node), (", asyncio", last_node_async, burr_last_node_async)]
        for way, ours, theirs in ways[: 1 if acting else 2]:
            yield from compare(
                f"100 {kind} nodes with a condition{way}",
                Side(partial(ours, flow), repeat=3),
                Side(theirs, "Burr", target=target, setup=fresh),
                expect=f"n{NODES}",
                per=NODES,
                unit="node",
                rounds=60,
            )


@case
def large_tree():
    with tempfile.TemporaryDirectory() as folder:

        def side(length, **options):
            path = Path(folder, f"{length}.json")
            path.write_text(json.dumps(chain(length, acting=True), indent=2))
            return Side(lambda: last_node(load(path)), per=length, expect=f"n{length}", **options)

        small = side(1000, name="1,000 nodes", within=1.5)
        title = "load a file of 10,000 action nodes, and walk it"
        yield from compare(title, side(10_000), small, expect=None, unit="node", rounds=3)


@case
def durable_nodes():
    """Each side commits once a node."""
    from burr.core import ApplicationBuilder

    flow, graph = load(chain(NODES, acting=True)), burr_graph(acting=True)

    def theirs(persister):
        builder = ApplicationBuilder().with_graph(graph).with_state(n=0).with_entrypoint("n0")
        return burr_last_node(builder.with_state_persister(persister).build())

    yield from compare(
        "100 durable action nodes with a condition, SQLite",
        Side(
            lambda engine: TreeOutcome.of(engine.execute(flow, {"n": 0})).node, setup=fresh_engine, repeat=5
        ),
        Side(theirs, "Burr", setup=fresh_burr, repeat=5),
        expect=f"n{NODES}",
        per=NODES,
        unit="node",
        note=fsync_note(),
    )


@case
def durable_walk():
    from flowengine import Engine

    with tempfile.TemporaryDirectory() as folder, Engine(Path(folder, "runs.db")) as engine:
        names = count()

        def side(length, **options):
            flow = load(chain(length, acting=True)).with_options(name=f"tree{next(names)}")
            return Side(
                lambda: engine.execute(flow, {"n": 0}).context["added"], per=length, expect=length, **options
            )

        small = side(100, name="100 nodes", within=1.5)
        title = "1,000 durable action nodes, SQLite"
        yield from compare(
            title, side(1000), small, expect=None, unit="node", rounds=3, note=fsync_note(folder)
        )
