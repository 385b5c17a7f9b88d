"""Random flows as plain data, and what the rules say that running one must do. Uses none of the engine."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count

BAD_JUMP = "bad jump"


@dataclass
class Node:
    name: str
    kind: str
    children: list = field(default_factory=list)
    script: list = field(default_factory=list)
    """For a leaf, what each call does; the last repeats."""
    style: str = "sync"
    attempts: int = 1
    wanted: bool = True
    optional: bool = False
    undo: str | None = None
    undo_on_failure: bool = False
    on_error: "Node | None" = None
    keep_going: bool = False
    fail_fast: bool = False
    limit: int | None = 1


class Generator:
    """Leaves out only what has no single outcome, such as a cancel that races with a sibling."""

    def __init__(self, random):
        self.random = random
        self.names = (f"n{number}" for number in count())
        self.concurrent = False

    def flow(self):
        return Node("top", "flow", self.children(self.random.randint(2, 6), 0, [], True, False, False))

    def children(self, size, depth, ahead, ordered, racing, retried):
        names = [next(self.names) for _ in range(size)]
        return [
            self.node(name, depth, names[at + 1 :] * ordered + ahead, racing, retried)
            for at, name in enumerate(names)
        ]

    def node(self, name, depth, ahead, racing, retried):
        pick, chance = self.random.choice, lambda share: self.random.random() < share
        kind = pick(["flow", "sequence", "parallel", "each"]) if depth < 3 and chance(0.35) else "leaf"
        if chance(0.02) and not racing:
            return Node(name, "commit")
        node = Node(name, kind, attempts=pick([1, 1, 1, 2, 3]), wanted=chance(0.93), optional=chance(0.15))
        if chance(0.4):
            node.undo, node.undo_on_failure = pick(["ok", "ok", "ok", "fail"]), chance(0.3)
        if chance(0.12):
            node.on_error = self.node(next(self.names), depth + 1, ahead, racing, retried)
        if kind == "leaf":
            node.style = pick(["sync", "sync", "async", "async", "inline", "deferred", "timed"])
            node.script = ["fail"] * pick([0, 0, 0, 0, 0, 1, 2]) + [self.action(ahead, racing)]
            return node
        retried = retried or node.attempts > 1
        node.keep_going = kind == "sequence" and not retried and chance(0.4)
        node.limit = pick([1, 2, None]) if kind == "parallel" else 1
        node.fail_fast = node.limit == 1 and chance(0.3)
        self.concurrent |= node.limit != 1
        ordered, racing = kind in ("flow", "sequence"), racing or node.limit != 1
        node.children = self.children(self.random.randint(0, 4), depth + 1, ahead, ordered, racing, retried)
        return node

    def action(self, ahead, racing):
        weights = {"ok": 70, "fail": 6, "skip_next": 6, "jump": 3, "finish": 3, "jump nowhere": 1}
        weights |= {} if racing else {"cancel": 2}
        weights |= {f"{how} {self.random.choice(ahead)}": 6 for how in ("jump", "next") if ahead}
        return self.random.choices(list(weights), list(weights.values()))[0]


@dataclass(frozen=True)
class End:
    state: str
    result: object = None
    errors: tuple = ()
    target: str | None = None
    skips: bool = False
    finishes: bool = False
    handled: bool = False

    @property
    def failed(self):
        return self.state == "FAIL" and not self.handled


class Model:
    def __init__(self, flow):
        self.calls, self.events, self.to_undo = [], [], {}
        self.counts = Counter()
        top = {}
        end = self.attempt(flow, top)
        self.state, self.errors, self.result = end.state, list(end.errors), top.get("result")
        if end.state != "COMPLETE":
            for node in reversed(self.to_undo.values()):
                self.calls += [f"-{node.name}"] * (1 if node.undo == "ok" else node.attempts)
                self.errors += [f"-{node.name}"] * (node.undo == "fail")

    def step(self, node, progress):
        if not node.wanted:
            self.events.append((node.name, "JUMP", 0))
            return End("JUMP")
        for attempt in range(1, node.attempts + 1):  # noqa: B007
            end = self.attempt(node, progress)
            if end.state != "FAIL" or BAD_JUMP in end.errors:
                break
        worked = end.state == "COMPLETE" or end.target is not None
        if end.target == "nowhere":
            end = End("FAIL", errors=(BAD_JUMP,))
        self.to_undo.pop(node.name, None)
        if node.undo and (worked or (node.undo_on_failure and end.state != "JUMP")):
            self.to_undo[node.name] = node
        self.events.append((node.name, end.state, attempt))
        if end.failed and BAD_JUMP not in end.errors and node.on_error:
            instead = self.step(node.on_error, {})
            if instead.failed or instead.state == "CANCEL":
                end = replace(instead, errors=end.errors + instead.errors)
            elif node.on_error.wanted:
                end = instead
        return (
            replace(end, handled=True) if end.failed and node.optional and BAD_JUMP not in end.errors else end
        )

    def attempt(self, node, progress):
        if node.kind == "commit":
            self.to_undo.clear()
            return End("COMPLETE")
        if node.kind == "leaf":
            return self.leaf(node)
        ends = progress.setdefault("ends", {})
        (self.in_order if node.kind in ("flow", "sequence") else self.side_by_side)(node, progress, ends)
        known = [ends[child.name] for child in node.children if child.name in ends]
        errors = tuple(error for end in known if not end.handled for error in end.errors)
        if any(end.state == "CANCEL" for end in known):
            return End("CANCEL", errors=errors)
        if errors:
            return End("FAIL", errors=errors)
        for end in known:
            if end.finishes:
                return End("COMPLETE", end.result, finishes=node.kind != "flow")
            if end.target and end.target not in [child.name for child in node.children]:
                return End("JUMP", target=end.target)
        values = {name: "Failure" if end.handled else end.result for name, end in ends.items()}
        if node.kind == "flow":
            return End("COMPLETE", progress.get("result"))
        if node.kind == "each":
            return End("COMPLETE", list(values.values()))
        return End("COMPLETE", {name: values[name] for name, end in ends.items() if end.state != "JUMP"})

    def leaf(self, node):
        action, _, target = node.script[min(self.counts[node.name], len(node.script) - 1)].partition(" ")
        self.counts[node.name] += 1
        self.calls.append(node.name)
        return {
            "ok": End("COMPLETE", node.name),
            "next": End("COMPLETE", node.name, target=target),
            "fail": End("FAIL", errors=(node.name,)),
            "jump": End("JUMP", target=target or None),
            "skip_next": End("COMPLETE", node.name, skips=True),
            "finish": End("COMPLETE", node.name, finishes=True),
            "cancel": End("CANCEL"),
        }[action]

    def in_order(self, node, progress, ends):
        names, at = [child.name for child in node.children], progress.get("at", 0)
        while at < len(names):
            progress["at"] = at
            end = ends[names[at]] = self.step(node.children[at], progress.setdefault(names[at], {}))
            if end.state == "COMPLETE":
                progress["result"] = end.result
            if end.state == "CANCEL" or end.finishes:
                return
            if end.failed and (not node.keep_going or BAD_JUMP in end.errors):
                return
            to = at + 1 + end.skips
            if end.target:
                to = names.index(end.target) if end.target in names else len(names)
            self.events += [(name, "JUMP", 0) for name in names[at + 1 : to]]
            at = to

    def side_by_side(self, node, progress, ends):
        ends.update({name: End("IDLE") for name, end in ends.items() if end.failed})
        for child in node.children:
            left = node.kind == "each" and any(end.finishes or end.target for end in ends.values())
            if ends[child.name].state == "IDLE" if child.name in ends else not left:
                end = ends[child.name] = self.step(child, progress.setdefault(child.name, {}))
                if end.state == "CANCEL" or (end.failed and node.fail_fast):
                    return
