"""Inline media as its type and size. It works on text, so it reaches JSON in strings, reprs and attributes alike."""

import re
from base64 import urlsafe_b64decode

# How a file begins in base64, in either alphabet, and as bytes.
OPENINGS = r"iVBORw0KGg|\\*[/_]9j\\*[/_][24]|R0lGOD[dl]|UklGR|JVBERi0|SUQz[AB]|T2dnUw|ZkxhQ|GkXfo|AAAA..Z0eX|UEsDB"
_REPR_OPENINGS = r"b'(?:\\+x89PNG|\\+xff\\+xd8|GIF8|RIFF|%PDF-|ID3\\|OggS)"
_TYPES = {
    rb"\x89PNG": b"image/png",
    rb"\xff\xd8\xff": b"image/jpeg",
    rb"GIF8[79]a": b"image/gif",
    rb"RIFF....WEBP": b"image/webp",
    rb"RIFF....WAVE": b"audio/wav",
    rb"ID3[\x02-\x04]": b"audio/mpeg",
    rb"OggS\0": b"audio/ogg",
    rb"fLaC[\0\x80]": b"audio/flac",
    rb"\x1aE\xdf\xa3": b"video/webm",
    rb"....ftyp": b"video/mp4",
    rb"%PDF-": b"application/pdf",
    rb"PK\x03\x04": b"application/zip",
}
_QUOTE = r"""\\*["']"""
_MIME = r"(?:image|audio|video)\\*/[\w.+-]+|application\\*/(?:pdf|octet-stream|zip)"
_DECLARED = rf"(?:type|format){_QUOTE}? ?[:=] ?{_QUOTE}(?:blob|base64|image|audio|wav|mp3|pcm16|png|jpeg){_QUOTE}"
_BINARY_KEY = "base64|b64_json|blob"
SIGNS = rf"{OPENINGS}|{_REPR_OPENINGS}|{_MIME}|{_DECLARED}|(?:{_BINARY_KEY})(?:,|{_QUOTE}|=)"
"""An RE2 pattern that occurs wherever media is labelled or has a known opening."""

LONG_RUN = 768  # characters of base64 that are taken for media with no label
_DIGIT = "[A-Za-z0-9+/_-]"
_LINE = rf"(?:{_DIGIT}++|\\++/|%2[BF])*+(?:=|%3D){{0,2}}"
_RUN = rf"(?P<run>(?:{_DIGIT}{{60,76}}+(?:\r?\n|(?:\\++r)?\\++n))*+{_LINE})"
_NO_DIGITS = re.compile(rb"\\++[rn]?|[\r\n=]|%3D|%2(?=[BF])")
_DATA_URL = re.compile(
    rf"data:(?P<type>[\w.+\\/-]{{0,100}})(?:;[\w.=-]{{1,100}}){{0,4}};base64,(?=[\w+/\\%]){_RUN}".encode()
)
_BY_OPENING = re.compile(rf"(?<!\\)(?={OPENINGS})(?=[\w+/\\-]{{32}}){_RUN}".encode())
_BY_KEY = re.compile(
    rf"(?P<key>{_BINARY_KEY}|data|bytes|content){_QUOTE}? ?[:=] ?b?{_QUOTE}(?=[\w+/\\]{{3}}){_RUN}(?={_QUOTE})".encode()
)
_BY_LENGTH = re.compile(rf"(?:\\[nrt]|(?<![\w+/.\\-]))(?P<run>(?={_DIGIT}{{{LONG_RUN}}}){_LINE})".encode())
# It looks at one place in 512, so that text with no media costs next to nothing.
has_long_run = re.compile(rf"(?s)(?:.{{512}})*?{_DIGIT}{{256}}".encode()).match
_mime, _declared = re.compile(_MIME.encode()).search, re.compile(_DECLARED.encode()).search
_REPR = re.compile(rf"(?={_REPR_OPENINGS})b'[^']{{0,64}}?(\\++)x".encode())
_NEAR = 100


def without_media(data: bytes) -> bytes:
    for pattern in (_DATA_URL, _BY_KEY, _BY_OPENING, _BY_LENGTH):
        data = pattern.sub(_describe, data)
    return _without_reprs(data)


def described(raw: bytes) -> bytes | None:
    """The type and size of bytes that are a file of a known type."""
    return (kind := _type_of(raw)) and _note(kind, len(raw))


def _note(kind: bytes | None, size: int) -> bytes:
    return b"[%s, %d bytes]" % (kind or b"data", size)


def _type_of(raw: bytes) -> bytes | None:
    return next((kind for opening, kind in _TYPES.items() if re.match(opening, raw, re.DOTALL)), None)


def _describe(match: re.Match[bytes]) -> bytes:
    start, end = match.span("run")
    digits = _NO_DIGITS.sub(b"", match["run"])
    size = len(digits) * 3 // 4
    kind = _type_of(urlsafe_b64decode(digits[:16])) if len(digits) >= 16 else None
    if match.re is _DATA_URL:
        return _note(match["type"] or kind, size)
    is_media = kind is not None or len(set(digits[:1024])) >= 40  # hexadecimal digits, DNA and words use fewer
    if match.re is _BY_KEY:
        near = match.string[max(0, start - _NEAR) : start].rpartition(b"{")[2]
        near += match.string[end : end + _NEAR].partition(b"}")[0]
        mime = _mime(near)
        kind = mime[0] if mime else kind
        is_labelled = mime or _declared(near) or match["key"] not in (b"data", b"bytes", b"content")
        is_short_file = len(match["run"]) % 4 == 0 and (match["key"] != b"content" or b"blob" in near)
        is_media = is_media or (bool(is_labelled) and (size > 64 or is_short_file))
    elif match.re is _BY_OPENING:
        is_media = kind is not None
    return match.string[match.start() : start] + _note(kind, size) if is_media else match[0]


def _without_reprs(data: bytes) -> bytes:
    """Python's `b'\\x89PNG...'`. Each encoding as JSON has doubled its backslashes."""
    pieces, place = [], 0
    while opening := _REPR.search(data, place):
        count = len(opening[1])
        byte = rb"""\\{%d}(?:x[0-9a-f]{2}|\\{%d}|[nrt'])|\\{%d}"|[^\\'"]""" % (count, count, count - 1)
        start = opening.start() + 2
        body = next(re.compile(b"(?:%s)*+" % byte).finditer(data, start))[0]
        head = re.sub(rb"\\+x([0-9a-f]{2})", lambda code: bytes([int(code[1], 16)]), body[: 64 * count])
        pieces += [data[place:start], _note(_type_of(head), re.subn(byte, b"", body)[1])]
        place = start + len(body)
    return b"".join([*pieces, data[place:]])
