"""Tracebacks cut down to the part that an operator needs."""

import re

_LONGEST = 20_000
# Frames of ours that led to another frame. One that raised is kept.
_OWN_FRAMES = re.compile(
    r'^(?:  File ".*[/\\]flowengine[/\\](?:core|durable|trees|workflows)[/\\].*\n(?:    .*\n)*)+(?=  File ")',
    re.MULTILINE,
)


def shortened(trace: str) -> str:
    """Without the frames by which the engine reached the user's code, and without the middle if very long."""
    if len(trace) > _LONGEST:
        half = _LONGEST // 2
        trace = f"{trace[:half]}\n… {len(trace) - _LONGEST:,} more characters …\n{trace[-half:]}"
    return _OWN_FRAMES.sub("  … flowengine's own frames\n", trace)
