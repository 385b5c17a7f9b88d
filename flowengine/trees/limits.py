"""How much a tree may ask for. Each limit is far above real use, and docs/trees.md lists them all."""

MAX_FILE_BYTES = 32 * 1024 * 1024
MAX_VALUES = 2_000_000  # in one document; a mapping has no size in bytes, and may share its parts
MAX_NESTING = 64  # of a document, an expression or a value handed to an action
MAX_EXPRESSION_LENGTH = 4_000
MAX_MADE_ITEMS = 1_000_000  # characters and items that one evaluation may create or loop over
MAX_LOOP_SECONDS = 1.0  # of CPU time, in the comprehensions of one evaluation
MAX_INTEGER_BITS = 4_096
MAX_SUBROUTINE_DEPTH = 32
MAX_OPEN_SUBROUTINES = 500
MAX_VISITS = 100_000
