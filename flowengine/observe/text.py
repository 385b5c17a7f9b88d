"""Users' text, made safe to show. Escaping for a page or a diagram comes on top of this."""

import re

# Controls (C0, DEL, C1), line separators, direction overrides, lone surrogates, and what XML forbids.
_UNSAFE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_UNSAFE_IN_BLOCK = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(rf"[\t\n{_UNSAFE}]")


def one_line(text: str, most: int | None = None) -> str:
    """The text with every control character spelt out, as in `\\x1b`, and cut to `most` characters."""
    if most is None:
        return text if text.isprintable() else _UNSAFE_IN_LINE.sub(_spelt_out, text)
    line = one_line(text[: most + 1])
    return line if len(line) <= most else f"{line[: most - 1]}…"


def block(text: str) -> str:
    """As `one_line`, but keeps line breaks and tabs."""
    return _UNSAFE_IN_BLOCK.sub(_spelt_out, text.replace("\r\n", "\n"))


def _spelt_out(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]


def counted(number: int, noun: str) -> str:
    """Such as `1 step` or `10,000 steps`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def error_line(error: BaseException) -> str:
    """An exception's type and message. Not yet safe to show."""
    try:
        message = str(error)
    except Exception:
        message = "<its message could not be read>"
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def duration(seconds: float) -> str:
    """Such as `12 ms`, `3.4 s` or `5 d`."""
    for unit, length in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def step_label(path: tuple[str, ...], index: int | None = None) -> str:
    """Such as `backup/copy[17]`. Not yet safe to show."""
    return "/".join(path) + ("" if index is None else f"[{index}]")
