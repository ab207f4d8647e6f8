"""Keeps users' text as text in a terminal."""

_CONTROLS = (*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029, *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: chr(code).encode("unicode_escape").decode() for code in (*_CONTROLS, *range(0xD800, 0xE000))}


def printable(text: object) -> str:
    """One line in which control characters, direction overrides and lone surrogates are spelled out."""
    return str(text).translate(_ESCAPES)
