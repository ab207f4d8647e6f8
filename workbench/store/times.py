"""Times, periods and counts as people type and read them."""

import re
import time
from datetime import UTC, datetime

from spanloom.core.errors import UserError

_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_PERIOD = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(w(?:eeks?)?|d(?:ays?)?|h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)")


def parse_period(text: str) -> float:
    """Seconds in a period such as `90m` or `7d`."""
    if not (match := _PERIOD.fullmatch(text.strip())):
        raise UserError(f"{text!r} is not a period; write a number and s, min, h, d or w, such as 7d")
    return float(match[1]) * _UNITS[match[2][0]]


def parse_time(text: str) -> int:
    """Nanoseconds since 1970 for `now`, a period ago, or an ISO 8601 date or time, which is UTC unless it says."""
    text = text.strip()
    if text == "now":
        return time.time_ns()
    if _PERIOD.fullmatch(text):
        return max(0, time.time_ns() - int(parse_period(text) * 1e9))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(f"{text!r} is not a time; write 24h, 7d, 2027-01-31 or 2027-01-31T09:30+08:00") from None
    microseconds = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6)
    return min(max(0, microseconds * 1000), 2**63 - 1)


def format_time(time_ns: int, exact: bool = False) -> str:
    """To the second; or to the microsecond, for a link that must match the same tasks."""
    seconds, microseconds = divmod(time_ns // 1000, 10**6)
    fraction = f".{microseconds:06}" if exact and microseconds else ""
    return datetime.fromtimestamp(seconds, UTC).strftime(f"%Y-%m-%dT%H:%M:%S{fraction}Z")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def format_period(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds % _UNITS[unit] == 0), "s")
    return f"{seconds / _UNITS[unit]:g}{unit.replace('m', 'min')}"
