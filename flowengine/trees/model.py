"""A tree as the walk reads it: checked, compiled and never changed."""

from enum import Enum

import attrs

from flowengine.trees.problems import Keys
from flowengine.trees.values import Dynamic

SUBROUTINE = "SubroutineAction"
SUMMARY = "LeafNodeSummaryAction"
DEFAULT_TREE = "RootTree"


class NodeType(Enum):
    Unknown = 0
    Selection = 1
    Action = 2
    Leaf = 3
    Subroutine = 4


RetryType = Enum("RetryType", ["None", "FixedInterval", "ExponentialBackoff", "FixedCount"], start=0)


@attrs.frozen
class RetryPolicy:
    """`attempts` is None for no limit. Waits are in milliseconds."""

    attempts: int | None = 1
    first_wait: int = 0
    factor: int = 1
    longest_wait: int | None = None


@attrs.frozen
class Action:
    keys: Keys
    key: str
    name: str
    input: Dynamic | None
    properties: Dynamic | None
    timeout: Dynamic | None
    retry: RetryPolicy
    retry_when: Dynamic | None
    continue_on_timeout: bool
    continue_on_exhaustion: bool


@attrs.frozen
class Selector:
    keys: Keys
    child: str
    condition: Dynamic | None
    label: str | None


@attrs.frozen
class Node:
    """`selectors` is None without a `ChildSelector`, which ends a walk differently from an empty one."""

    keys: Keys
    key: str
    type: NodeType
    actions: tuple[Action, ...] = ()
    summary: Action | None = None
    selectors: tuple[Selector, ...] | None = None
    timeout: Dynamic | None = None
    properties: Dynamic | None = None
    cache_vars: tuple[tuple[str, Dynamic], ...] = ()


@attrs.frozen(eq=False)
class Tree:
    keys: Keys
    name: str
    root: str
    nodes: dict[str, Node]
    reads_input: bool = False
