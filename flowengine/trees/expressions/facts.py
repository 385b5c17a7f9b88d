"""What validation and the walk need to know of an expression."""

import attrs


@attrs.define
class Facts:
    """What compiling found out about an expression."""

    awaits: bool = False
    calls_host: bool = False  # so it may block, and must stay off the event loop
    reads_last_response: bool = False
    reads_input: bool = False
    action_keys: tuple[str, ...] = ()
    cache_names: tuple[str, ...] = ()
    unknown_names: tuple[str, ...] = ()
