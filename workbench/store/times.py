"""Times, periods and counts as people type and read them."""

import re
import time
from datetime import UTC, datetime

from spanloom.core.errors import UserError

_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_PERIOD = re.compile(  # M alone could be months
    r"(\d{1,9}(?:\.\d+)?) ?(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|(?-i:m)|min(?:ute)?s?|s(?:ec(?:ond)?s?)?)", re.I
)
_DATE = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?!\d)")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DAY_NS = 86400 * 10**9


def parse_period(text: str) -> float:
    """Seconds in a period such as `90m` or `7d`."""
    if not (match := _PERIOD.fullmatch(text.strip())):
        raise UserError(f"{text!r} is not a period; write a number and s, min, h, d or w, such as 7d")
    return float(match[1]) * _UNITS[match[2][0].lower()]


def parse_time(text: str) -> int:
    """Nanoseconds since 1970 for `now`, a period ago, or a day or time, which is UTC unless it says."""
    text, now = text.strip(), time.time_ns()
    if text.lower() == "now":
        return now
    if text.lower() in _DAYS_AGO:
        return (now // _DAY_NS - _DAYS_AGO[text.lower()]) * _DAY_NS
    if _PERIOD.fullmatch(period := re.sub(r"(?i)\s+ago$", "", text)):
        return max(0, now - int(parse_period(period) * 1e9))
    iso = _DATE.sub(lambda date: f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}", text.upper().removesuffix(" UTC"), 1)
    try:
        moment = datetime.fromisoformat(re.sub(r"(?<=[T ])(?=\d:)", "0", iso))
    except ValueError:
        advice = "write 24h, 7d, yesterday, or with the year first 2027-01-31 or 2027-01-31T09:30+08:00"
        raise UserError(f"{text!r} is not a time; {advice}") from None
    microseconds = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6)
    return min(max(0, microseconds * 1000), 2**63 - 1)


def parse_range(since: str | None, until: str | None) -> tuple[int | None, int | None]:
    """A day stands for its start; but from a day until the same day is that whole day."""
    first, end = (parse_time(text) if text else None for text in (since, until))
    if end is not None and first == end and until and (until.lower() in _DAYS_AGO or _DATE.fullmatch(until)):
        end = min(end + _DAY_NS, 2**63 - 1)
    return first, end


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
