"""Decision trees: JSON files that operators edit, walked as flows."""

from flowengine.trees.errors import InvalidTree
from flowengine.trees.loading import validate
from flowengine.trees.problems import Problem
from flowengine.trees.responses import ActionResponse
from flowengine.trees.rules import schema

__all__ = ["ActionResponse", "InvalidTree", "Problem", "schema", "validate"]
