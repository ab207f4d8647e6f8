"""Spanloom's fixtures. Pytest loads this in every project, so it imports Spanloom only on use."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from spanloom.testing import CapturedSpans
    from spanloom.workbench.regression.reports import Report


@pytest.fixture
def spanloom_spans() -> Iterator["CapturedSpans"]:
    """The spans of this test, with redacted content."""
    from spanloom.testing import capture_spans

    with capture_spans(snapshot_rate=1.0) as spans:
        yield spans


@pytest.fixture
def spanloom_regress() -> Callable[..., "Report"]:
    """`spanloom_regress(dataset, agent, **options)` runs the release gate, and fails the test on a regression."""
    from spanloom.workbench.regression.gate import regress

    def run(*args: Any, **options: Any) -> "Report":
        report = regress(*args, **options)
        if not report.passed:
            pytest.fail(str(report), pytrace=False)
        return report

    return run
