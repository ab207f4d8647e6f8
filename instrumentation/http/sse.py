"""Reads server-sent events."""

import re
from io import BytesIO
from itertools import compress, count, pairwise, repeat
from typing import Any

import orjson

from spanloom.instrumentation.formats.base import Json, loads

_DATA = re.compile(rb"^data: ?(.*)", re.MULTILINE)
_WORTH_MERGING = 2048  # bytes
_LONGEST_ERROR = 2**13
# The keys whose text adds up from event to event, and those at an event's end that differ but say nothing.
_DELTA = re.compile(
    rb'"(?:content|text|delta|arguments|partial_json|thinking|reasoning|reasoning_content)": ?"((?:[^"\\]|\\.)++)"'
)
_PADDING = rb'(?:, ?"(?:obfuscation|p|sequence_number|output_index)": ?(?:"\w*+"|\d++))*+ *+\}'
_ENDING = re.compile(_PADDING + rb"\Z")
_NUMBERED = re.compile(rb'\.delta", ?"sequence_number": ?\d+')  # where that stands at the start instead
_NAMES_A_TOOL = re.compile(rb'"name": ?"[^"]')  # such an event may be a whole call, not a piece of one
_AFTER = b"\x01"  # stands for what follows the text; JSON cannot hold it
_ALIKE, _ALIKE_TO_THE_END = (
    re.compile(rb'\n(?:event:.*+\n)?+"([^"\\\n\x01]*+(?:\\.[^"\\\n\x01]*+)*+)%b(?:\}|%b)\n(?=\n)' % (after, _PADDING))
    for after in (_AFTER, b'"')
)


class ServerSentEvents:
    closed = False
    held = 0

    def __init__(self) -> None:
        self._rest: list[bytes] = []

    def feed(self, data: bytes) -> list[Json]:
        self._rest.append(data)
        # Joining only where an event can end keeps the cost linear, whatever the server sends.
        if not (b"\n\n" in data or b"\n\r" in data or data.startswith((b"\n", b"\r\n"))):
            self.held += len(data)
            return []
        block = b"".join(self._rest)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
        whole, _, rest = (block, b"", b"") if block.endswith(b"\n\n") else block.rpartition(b"\n\n")
        self._rest, self.held = [rest] if rest else [], len(rest)
        self.closed |= whole[-24:].rstrip().endswith((b"data: [DONE]", b"data:[DONE]"))
        return events(whole)

    def flush(self) -> list[Json]:
        return self.feed(b"\n\n") if self._rest else []


def events(block: bytes) -> list[Any]:
    """The JSON objects in whole server-sent events whose lines end in a line feed. Runs of deltas come as one."""
    last = block[-_LONGEST_ERROR:].rstrip().rpartition(b"\n\n")[2].lstrip()
    bare = [loads(last)] if last[:1] == b"{" else []  # Gemini ends a stream that fails with JSON, not an event
    if bare:
        block = block[: block.rindex(last)]
    if _NUMBERED.search(block, len(block) // 2, len(block) // 2 + _WORTH_MERGING):
        block = _NUMBERED.sub(b'.delta"', block)
    while len(block) > _WORTH_MERGING:
        size, block = len(block), _merged(block)
        if len(block) > size * 3 // 4:
            break
    lines = [line[5:] for line in block.split(b"\n") if line[:5] == b"data:" and line[5:12] != b" [DONE]"]
    try:
        found = orjson.loads(b"[" + b",".join(lines) + b"]")  # one call for all is several times cheaper
    except ValueError:
        found = [loads(b"\n".join(_DATA.findall(event))) for event in block.split(b"\n\n")]
    return [event for event in found + bare if type(event) is dict]


def _merged(block: bytes) -> bytes:
    """Most of a stream is one event over and over, with other text. Joining those unparsed is many times cheaper.

    The event in the middle is the pattern. Only neighbours that equal it byte for byte around their text are joined.
    """
    start = block.find(b"\ndata:", len(block) // 2) + 1
    pattern = block[start : block.find(b"\n", start)]
    deltas = list(_DELTA.finditer(pattern)) if start and len(pattern) < _WORTH_MERGING else ()
    if len(deltas) != 1 or _AFTER in block or (ending := _ENDING.search(pattern, deltas[0].end())) is None:
        return block
    if _NAMES_A_TOOL.search(pattern):
        return block
    before, after = pattern[: deltas[0].start(1) - 1], pattern[deltas[0].end(1) : ending.start()]
    # A line that began like the pattern now begins with its text's quote, as no line of an event stream does.
    marked = b"".join(map(bytes.removeprefix, BytesIO(block).readlines(), repeat(before)))
    pieces = _ALIKE_TO_THE_END.split(marked) if after == b'"' else _ALIKE.split(marked.replace(after, _AFTER))
    between, texts = pieces[::2], pieces[1::2]
    joined: list[bytes] = []
    for first, last in pairwise(dict.fromkeys([0, *compress(count(), between), len(texts)])):
        joined += between[first], b'\n"', *texts[first:last], _AFTER, ending[0], b"\n"
    return b"".join([b"\n", *joined, between[-1]]).replace(_AFTER, after).replace(b'\n"', b'\n%b"' % before)
