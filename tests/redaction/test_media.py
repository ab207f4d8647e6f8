import json
import random
from base64 import b64encode, encodebytes, urlsafe_b64encode

import pytest

import spanloom
from spanloom.processors.redaction import Redactor

redactor = Redactor()
NOISE = random.Random(0).randbytes(30_000)
PNG = b"\x89PNG\r\n\x1a\n" + NOISE[8:]
JPEG = b"\xff\xd8\xff\xe0" + NOISE[4:300]


def b64(data):
    return b64encode(data).decode()


@pytest.mark.parametrize(
    ("form", "media", "note"),
    [
        ('{"type": "image", "data": "%s", "mimeType": "image/png"}', b64(NOISE), "[image/png, 30000 bytes]"),
        ('{"type": "audio", "data": "%s", "mimeType": "audio/wav"}', b64(bytes(900)), "[audio/wav, 900 bytes]"),
        ('{"type": "base64", "media_type": "image/gif", "data": "%s"}', b64(b"hi"), "[image/gif, 2 bytes]"),
        ('{"resource": {"uri": "file:///a", "blob": "%s"}}', b64(NOISE[:50]), "[data, 50 bytes]"),
        ('{"input_audio": {"data": "%s", "format": "wav"}}', b64(bytes(90)), "[data, 90 bytes]"),
        ('{"inline_data": {"data": "%s"}}', urlsafe_b64encode(JPEG).decode(), "[image/jpeg, 300 bytes]"),
        ("ImageContent(type='image', data='%s', mimeType='image/png')", b64(PNG), "[image/png, 30000 bytes]"),
        ('<img src="%s"> below', "data:image/png;base64," + b64(NOISE), "[image/png, 30000 bytes]"),
        ("Screenshot:\n%s\nDone", b64(PNG), "[image/png, 30000 bytes]"),
        ("Attached:\n%s\n--end", encodebytes(PNG).decode().strip(), "[image/png, 30000 bytes]"),
        ('{"images": ["%s"]}', b64(JPEG).replace("/", "\\/"), "[image/jpeg, 300 bytes]"),
        ("Recording:\n%s\nDone", b64(NOISE[:600]), "[data, 600 bytes]"),
        ("%s", b64(NOISE), "[data, 30000 bytes]"),
        ("File(body=b'%s', n=1)", repr(PNG)[2:-1], "[image/png, 30000 bytes]"),
    ],
    ids=lambda value: value[:24],
)
def test_media_is_a_type_and_a_size(form, media, note):
    text, expected = form % media, form % note
    assert redactor.attributes({"app.any": text}) == {"app.any": expected}
    for _ in range(3):
        assert redactor.text(text) == expected
        text, expected = json.dumps([text]), json.dumps([expected])


@pytest.mark.parametrize(
    "text",
    [
        NOISE[:1000].hex(),
        "GATTACA" * 300,
        "x" * 5000,
        '{"type": "image", "content": "done", "url": "https://example.com/a.png", "mime": "image/png"}',
        '{"type": "image", "data": "a red kettle"}',
        "import base64, json; UklGRandomWordsThatGoOnAndOnAndOnAndOn",
    ],
    ids=lambda value: value[:24],
)
def test_other_text_stays(text):
    assert redactor.text(text) == text


def test_bytes_in_an_attribute():
    assert redactor.attributes({"app.photo": PNG}) == {"app.photo": "[image/png, 30000 bytes]"}


def test_a_tool_s_result(spans, configure):
    configure(snapshot_rate=1)
    spanloom.tool("shoot")(lambda: [{"type": "image", "data": b64(NOISE), "mimeType": "image/png"}])()
    [part] = json.loads(spans.of_type("tool_call")[0].attributes["gen_ai.tool.call.result"])
    assert part == {"type": "image", "data": "[image/png, 30000 bytes]", "mimeType": "image/png"}
