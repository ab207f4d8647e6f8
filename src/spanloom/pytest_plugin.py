"""The `spanloom_spans` fixture. Pytest loads this in every project, so it imports Spanloom only on use."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from spanloom.testing import CapturedSpans


@pytest.fixture
def spanloom_spans() -> Iterator["CapturedSpans"]:
    """The spans of this test, with redacted content."""
    from spanloom.testing import capture_spans

    with capture_spans(snapshot_rate=1.0) as spans:
        yield spans
