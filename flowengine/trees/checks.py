"""Find the mistakes that only show when a tree's parts are read together."""

from collections.abc import Collection, Iterator
from typing import Literal

from flowengine.trees.host import Host
from flowengine.trees.model import SUBROUTINE, SUMMARY, Action, Node, Tree
from flowengine.trees.problems import Report, json_path
from flowengine.trees.values import Dynamic, Hole

# What to do about a subroutine that is not among the known trees.
IfUnknown = Literal["refuse", "warn", "allow"]


def check_tree(
    tree: Tree, report: Report, host: Host, tree_names: Collection[str], unknown: IfUnknown
) -> None:
    if tree.nodes and tree.root not in tree.nodes:
        advice = report.guess(tree.root, tree.nodes, "Add it, or name another in RootTreeNodeKey.")
        report.refuse(tree.keys, f"the root node {tree.root!r} does not exist", advice)
    actions: dict[str, Action] = {}
    for node in tree.nodes.values():
        for action in (node.summary,) if node.summary else node.actions:
            if (first := actions.setdefault(action.key, action)) is not action:
                message = f"the action key {action.key!r} is already used at {json_path(first.keys)}"
                report.refuse(action.keys, message, "Responses are stored by key, so give each its own.")
    for node in tree.nodes.values():
        _check_selectors(node, tree, report)
        _check_expressions(node, actions, report)
        for action in node.actions:
            _check_retries(action, node, report)
            if action.name == SUBROUTINE:
                _check_subroutine(action, report, tree_names, unknown)
            elif host.actions is not None and action.name not in host.actions and action.name != SUMMARY:
                advice = report.guess(action.name, host.actions, "Add it to `actions=`.")
                report.warn(action.keys, f"the action {action.name!r} is not registered", advice)


def _check_selectors(node: Node, tree: Tree, report: Report) -> None:
    for selector in node.selectors or ():
        if selector.child and selector.child not in tree.nodes:
            advice = report.guess(selector.child, tree.nodes, "Add that node, or name another.")
            report.refuse(selector.keys, f"the node {selector.child!r} does not exist", advice)


def _check_expressions(node: Node, action_keys: Collection[str], report: Report) -> None:
    cached = [name for name, _ in node.cache_vars]
    conditions = [selector.condition for selector in node.selectors or ()]
    after_actions = [*conditions, *(value for _, value in node.cache_vars)]
    others = [node.properties, node.timeout]
    for action in (node.summary,) if node.summary else node.actions:
        others += [action.input, action.properties, action.timeout, action.retry_when]
    for hole in _holes([*after_actions, *others]):
        facts = hole.expression.facts if hole.expression else None
        for name in dict.fromkeys(facts.unknown_names if facts else ()):
            report.warn(
                hole.keys, f"the name {name!r} is not built in", "The host has to register it in `types=`."
            )
        for key in facts.action_keys if facts else ():
            if key not in action_keys:
                advice = report.guess(key, action_keys, "Use the key of an action in this tree.")
                report.warn(
                    hole.keys, f"no action has the key {key!r}, so its response is always null", advice
                )
    known = set(cached)
    for hole in _holes(conditions):
        for name in hole.expression.facts.cache_names if hole.expression else ():
            if name not in known:
                advice = report.guess(name, cached, "Define it in this node's CacheVars.")
                report.warn(hole.keys, f"the node has no cache variable {name!r}", advice)
    for hole in _holes(after_actions if len(node.actions) > 1 else []):
        if hole.expression and hole.expression.facts.reads_last_response:
            message = "after parallel actions, the last response is whichever finished last"
            report.warn(hole.keys, message, "Use Session.GetOutput(actionKey).")


def _holes(values: list[Dynamic | None]) -> Iterator[Hole]:
    return (hole for value in values if value for hole in value.holes)


def _check_retries(action: Action, node: Node, report: Report) -> None:
    endless = action.retry.attempts is None
    if endless and action.timeout is None and node.timeout is None:
        report.warn(
            action.keys, "the action is retried without limit", "Give it a Timeout, or use FixedCount."
        )
    if endless and action.retry.first_wait == 0:
        report.warn(action.keys, "the action is retried with no wait", "Set MinBackoffMs.")
    if endless and action.continue_on_exhaustion:
        message = "ContinuationOnRetryExhaustion cannot fire, as this policy never runs out of attempts"
        report.warn(action.keys, message, "Use ContinuationOnTimeout, or FixedCount.")
    if action.continue_on_timeout and action.timeout is None:
        message = "ContinuationOnTimeout cannot fire, as the action has no Timeout"
        report.warn(action.keys, message, "Give the action one: the node's Timeout does not count.")


def _check_subroutine(
    action: Action, report: Report, tree_names: Collection[str], unknown: IfUnknown
) -> None:
    given = action.input.template if action.input else None
    name = given.get("TreeName") if isinstance(given, dict) else None
    if action.input and isinstance(name, str) and name not in tree_names and unknown != "allow":
        advice = report.guess(name, tree_names, "Add it to the file, or supply it with `subroutines=`.")
        say = report.refuse if unknown == "refuse" else report.warn
        say((*action.input.keys, "TreeName"), f"there is no tree called {name!r}", advice)
