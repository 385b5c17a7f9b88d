"""Turn one tree's data into the model, reporting each field that is wrong and carrying on."""

from typing import Any

from flowengine.trees.conversions import LONGEST_MS, to_bool, to_int, to_str, to_timeout
from flowengine.trees.dynamic_fields import DynamicFields
from flowengine.trees.fields import Fields
from flowengine.trees.host import Host
from flowengine.trees.model import (
    SUBROUTINE,
    SUMMARY,
    Action,
    Node,
    NodeType,
    RetryPolicy,
    RetryType,
    Selector,
    Tree,
)
from flowengine.trees.problems import Keys, Report, describe

_FORBIDDEN = {
    NodeType.Unknown: ("Actions", "Timeout"),
    NodeType.Selection: ("Actions", "Timeout"),
    NodeType.Leaf: ("ChildSelector", "Timeout", "CacheVars"),
}
_BUILT_IN_INPUTS = {
    SUMMARY: ("Status", "StatusCode", "Output"),
    SUBROUTINE: ("TreeName", "TreeInput", "TreeFilePath"),
}
_ONCE = RetryPolicy()


def _array(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError(f"expected an array, got {describe(value)}", "Write [...].")
    return value


def _milliseconds(value: Any) -> int:
    if not 0 <= to_int(value) <= LONGEST_MS:
        raise ValueError(f"{describe(value)} is out of range", "Give milliseconds, from 0 to 100 years.")
    return to_int(value)


def _timeout(value: Any) -> int | None:
    if (to_timeout(value) or 0) < 0:
        raise ValueError(f"{describe(value)} is below -1", "Give milliseconds, or -1 for no limit.")
    return to_timeout(value)


class TreeParser:
    """Parses the trees of one document."""

    def __init__(self, host: Host, report: Report) -> None:
        self._report, self._read = report, DynamicFields(host, report)

    def tree(self, name: str, data: Any, keys: Keys) -> Tree:
        fields = self._fields(data, keys, "tree")
        if fields is None:
            return Tree(keys, name, "Root", {})
        fields.require("Tree", 'Write {"Tree": {"Root": {...}}}.')
        at = fields.at("Tree")
        nodes = {key: self._node(key, node, (*at, key)) for key, node in fields.members("Tree").items()}
        if fields.values.get("Tree") == {}:
            self._report.refuse(at, "the tree has no nodes", 'Add a node called "Root".')
        return Tree(at, name, fields.get("RootTreeNodeKey", to_str, "Root"), nodes, self._read.reads_input)

    def _fields(self, data: Any, keys: Keys, what: str) -> Fields | None:
        if isinstance(data, dict):
            return Fields(data, keys, what, self._report)
        self._report.refuse(keys, f"the {what} is {describe(data)}, not an object", "Write {...}.")
        return None

    def _node(self, key: str, data: Any, keys: Keys) -> Node:
        fields = self._fields(data, keys, "node")
        if fields is None:
            return Node(keys, key, NodeType.Unknown)
        kind = fields.kind(NodeType)
        if kind is NodeType.Unknown:
            self._report.invalid(fields.at("Type"), "the type Unknown acts as Selection", "Write Selection.")
        for name in _FORBIDDEN.get(kind, ()) if kind else ():
            if kind and fields.values.pop(name, None) is not None:
                advice = "Remove it, or change the node's Type."
                self._report.invalid(fields.at(name), f"a {kind.name} node ignores {name}", advice)
        listed = fields.members("Actions")
        parsed = (
            self._action(name, action, (*fields.at("Actions"), name)) for name, action in listed.items()
        )
        actions = tuple(filter(None, parsed))
        if kind is not None and len(actions) == len(listed):
            self._check_placement(kind, actions, fields)
        is_summary = kind is NodeType.Leaf and [action.name for action in actions] == [SUMMARY]
        cache_vars = fields.members("CacheVars")
        return Node(
            keys,
            key,
            kind or NodeType.Unknown,
            actions=() if kind is NodeType.Leaf else actions,
            summary=actions[0] if is_summary else None,
            selectors=self._selectors(fields, required=kind is NodeType.Selection),
            timeout=self._read.scalar(fields, "Timeout", _timeout),
            properties=self._read.data(fields, "Properties"),
            cache_vars=tuple(
                (name, self._read.dynamic(value, (*fields.at("CacheVars"), name)))
                for name, value in cache_vars.items()
            ),
        )

    def _check_placement(self, kind: NodeType, actions: tuple[Action, ...], fields: Fields) -> None:
        report, at, names = self._report, fields.at("Actions"), [action.name for action in actions]
        if kind is NodeType.Leaf and names not in ([], [SUMMARY]):
            message = f"a Leaf runs nothing but a single {SUMMARY}, so these actions are ignored"
            report.invalid(at, message, "Move them to an Action node.")
        if kind not in (NodeType.Action, NodeType.Subroutine):
            return
        fields.require("Actions", "Add them, or make it a Selection or a Leaf.")
        if kind is NodeType.Action and fields.values.get("Actions") == {}:
            report.invalid(at, "the node has no actions", "Add one, or make it a Selection or a Leaf.")
        if kind is NodeType.Subroutine and "Actions" in fields.values and SUBROUTINE not in names:
            report.refuse(
                at, f"a Subroutine node needs a {SUBROUTINE}", "Add one, or make it an Action node."
            )
        for action in actions:
            if action.name == SUMMARY:
                report.invalid(action.keys, f"{SUMMARY} works only on a Leaf", "Move it to a Leaf node.")
            if action.name == SUBROUTINE and kind is NodeType.Action:
                report.refuse(
                    action.keys, f"an Action node cannot have a {SUBROUTINE}", "Make it a Subroutine."
                )

    def _selectors(self, node: Fields, required: bool) -> tuple[Selector, ...] | None:
        listed = node.get("ChildSelector", _array, None)
        if listed == [] or (required and "ChildSelector" not in node.values):
            advice = "Add a selector, or remove ChildSelector and end on an Action or a Leaf node."
            self._report.invalid(node.at("ChildSelector"), "the node has no selectors", advice)
        if listed is None:
            return None
        selectors = []
        for index, data in enumerate(listed):
            if fields := self._fields(data, (*node.at("ChildSelector"), index), "selector"):
                fields.require("Child", "Name the next node.")
                child = fields.get("Child", to_str, "")
                condition, label = (
                    self._read.condition(fields, "ShouldSelect"),
                    fields.get("Label", to_str, None),
                )
                selectors.append(
                    Selector(fields.at("Child"), child if child.strip() else "", condition, label)
                )
        return tuple(selectors)

    def _action(self, key: str, data: Any, keys: Keys) -> Action | None:
        fields = self._fields(data, keys, "action")
        if fields is None:
            return None
        fields.require("Action", "Name the action to run.")
        name = fields.get("Action", to_str, None)
        if name in _BUILT_IN_INPUTS:
            self._check_built_in_input(name, fields)
        policy = None
        if "RetryPolicy" in fields.values:
            policy = self._fields(fields.values["RetryPolicy"], fields.at("RetryPolicy"), "retry policy")
        action = Action(
            keys,
            key,
            name or "",
            input=self._read.data(fields, "Input", wrapped=name in _BUILT_IN_INPUTS),
            properties=self._read.data(fields, "Properties"),
            timeout=self._read.scalar(fields, "Timeout", _timeout),
            retry=self._retry(policy) if policy else _ONCE,
            retry_when=self._read.condition(policy, "RetryWhen") if policy else None,
            continue_on_timeout=fields.get("ContinuationOnTimeout", to_bool, False),
            continue_on_exhaustion=fields.get("ContinuationOnRetryExhaustion", to_bool, False),
        )
        return None if name is None else action

    def _check_built_in_input(self, name: str, fields: Fields) -> None:
        allowed, given = _BUILT_IN_INPUTS[name], fields.values.get("Input")
        listing = f"The Input of {name} has {', '.join(allowed)}."
        fields.require("Input", listing)
        if not isinstance(given, dict):
            return
        for key in (key for key in given if key not in allowed):
            advice = self._report.guess(key, allowed, listing)
            self._report.refuse((*fields.at("Input"), key), f"{name} takes no {key!r}", advice)
        if name == SUBROUTINE and not isinstance(given.get("TreeName"), str):
            self._report.refuse(
                fields.at("Input"), "the subroutine has no TreeName", "Name the tree to walk."
            )

    def _retry(self, fields: Fields) -> RetryPolicy:
        kind = fields.kind(RetryType) or RetryType["None"]
        wait, longest = (
            fields.get("MinBackoffMs", _milliseconds, 0),
            fields.get("MaxBackoffMs", _milliseconds, 0),
        )
        count = fields.get("MaxRetryCount", to_int, 1)
        if "MaxRetryCount" in fields.values and kind.name in ("FixedInterval", "ExponentialBackoff"):
            advice = "Use FixedCount, or limit the action with a Timeout."
            self._report.warn(fields.at("MaxRetryCount"), f"{kind.name} ignores MaxRetryCount", advice)
        if count < 1 and kind.name == "FixedCount":
            advice = "It counts all attempts, so give at least 1."
            self._report.warn(fields.at("MaxRetryCount"), "the action will never run", advice)
        return {
            "None": _ONCE,
            "FixedCount": RetryPolicy(max(count, 0), wait),
            "FixedInterval": RetryPolicy(None, wait),
            "ExponentialBackoff": RetryPolicy(None, 2 * wait, 2, longest or None),
        }[kind.name]
