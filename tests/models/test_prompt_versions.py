"""A version that is derived from the system prompt changes with its instructions, and with nothing else."""

import json
import random
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from spanloom.core.keys import version_hash
from spanloom.instrumentation.versions import prompt_version
from spanloom.semconv import attributes as A
from support.clients import HI, MODEL, openai_client
from support.provider import chat

CHANGING = {
    "iso": lambda now, _: now.isoformat(),
    "str": lambda now, _: str(now),
    "ctime": lambda now, _: now.ctime(),
    "mail": lambda now, _: f"{now:%a, %d %b %Y %H:%M:%S %z}",
    "spoken": lambda now, _: f"{now:%A, %B} {now.day}, {now:%Y at %I:%M %p}",
    "british": lambda now, _: f"{now.day}th of {now:%B %Y}",
    "slashes": lambda now, _: f"{now.month}/{now.day}/{now:%y}",
    "dots": lambda now, _: f"{now:%d.%m.%Y}",
    "weekday": lambda now, _: f"{now:%A}",
    "epoch": lambda now, _: str(now.timestamp()),
    "chinese": lambda now, _: f"现在是{now.year}年{now.month}月{now.day}日星期{'一二三'[now.day % 3]} {now:%H:%M}",
    "uuid": lambda _, rng: str(uuid.UUID(int=rng.getrandbits(128))),
    "hex": lambda _, rng: f"session req_{rng.getrandbits(128):032x}",
    "labelled": lambda _, rng: f"user ID: {rng.randrange(9999)}, tenant_id={rng.randrange(99)}",
    "json": lambda _, rng: json.dumps({"user_id": rng.randrange(999), "id": f"u{rng.randrange(99)}"}),
    "order": lambda _, rng: f"order #W{rng.randrange(10**5, 10**8)} of customer C-{rng.randrange(999)}",
}


@pytest.mark.parametrize("kind", CHANGING)
def test_dates_times_and_ids_make_no_new_version(kind):
    rng, start = random.Random(1), datetime(2026, 1, 1, tzinfo=UTC)
    moments = [start + timedelta(seconds=rng.uniform(0, 10**8)) for _ in range(200)]
    assert len({prompt_version(f"Be brief.\nContext: {CHANGING[kind](now, rng)}. Help.") for now in moments}) == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Refund within 30 days.", "Refund within 60 days."),
        ("Approve up to $1,000.50.", "Approve up to $2,000.50."),
        ("It is 12:01. Be brief.", "It is 12:01. Be thorough."),
        ("You may refund.", "You May refund."),
        ("Use Python 3.11.", "Use Python 3.12."),
        ("最多退款100元。", "最多退款200元。"),
    ],
)
def test_an_edit_makes_one(before, after):
    assert prompt_version(before) != prompt_version(after)


def test_a_steady_prompt_is_hashed_whole():
    text = "You are a support agent.\nRefund within 30 days."
    assert prompt_version(text) == version_hash(text.encode())


def test_calls_with_a_clock_share_a_version(spans, provider):
    provider.default = chat()
    for now in ("2027-01-02 09:59:59", "2027-01-03 10:00:00"):
        system = {"role": "system", "content": f"Help. It is {now}."}
        openai_client(provider).chat.completions.create(model=MODEL, messages=[system, *HI])
    first, second = spans.all()
    assert first.attributes[A.PROMPT_VERSION] == second.attributes[A.PROMPT_VERSION]
