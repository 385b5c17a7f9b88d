"""Builds real steps from the model's nodes."""

import threading

import anyio

from flowengine import Commit, ForEachStep, ParallelStep, Retry, SequenceStep
from tests.core.support import PATIENCE, Step, flow_of, note


def build(node, on_call=lambda: None, on_undo=lambda: None):
    """Each call and undo goes on the trail."""
    options = {}
    if node.attempts > 1:
        options["retry"] = Retry(node.attempts, delay=0)
    if not node.wanted:
        options["when"] = lambda _: False
    if node.optional:
        options["optional"] = True
    if node.undo:
        options |= {
            "undo": lambda visit: _undo(node, visit, on_undo),
            "undo_on_failure": node.undo_on_failure,
        }
    if node.on_error:
        options["on_error"] = build(node.on_error, on_call, on_undo)
    steps = [build(child, on_call, on_undo) for child in node.children]
    side_by_side = {"limit": node.limit, "fail_fast": node.fail_fast, **options}
    match node.kind:
        case "commit":
            return Commit(node.name)
        case "flow":
            return flow_of(*steps, name=node.name, **options)
        case "sequence":
            return SequenceStep(node.name, *steps, keep_going=node.keep_going, **options)
        case "parallel":
            return ParallelStep(node.name, *steps, **side_by_side)
        case "each":
            return ForEachStep(node.name, lambda _: range(len(steps)), steps.__getitem__, **side_by_side)
    return _leaf(node, on_call, options)


def _undo(node, visit, on_undo):
    on_undo()
    note(visit, f"-{node.name}")
    if node.undo == "fail":
        raise ValueError(f"-{node.name}")


def _leaf(node, on_call, options):
    def act(visit):
        on_call()
        calls = visit.context.modify(node.name, lambda calls: calls + 1, default=0)
        note(visit, node.name)
        action, _, target = node.script[min(calls, len(node.script)) - 1].partition(" ")
        if action == "fail":
            raise ValueError(node.name)
        if action == "next":
            visit.next_flow = target
        elif action != "ok":
            getattr(visit, action)(*{"jump": [target or None], "finish": [node.name]}.get(action, []))
        return node.name

    async def act_later(visit):
        await anyio.sleep(0)
        return act(visit)

    def act_and_call_back(visit):
        threading.Thread(target=visit.defer().complete, args=[act(visit)]).start()

    plain = node.script[-1] == "ok" and len(node.script) == 1
    body = {"async": act_later, "deferred": act_and_call_back if plain else act}.get(node.style, act)
    options |= {"inline": {"inline": True}, "timed": {"timeout": PATIENCE}}.get(node.style, {})
    return Step(node.name, body, **options)
