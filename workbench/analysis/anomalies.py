"""Flags the stretches of time in which a metric was worse than its history allows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from spanloom.workbench.analysis.intervals import Sample
from spanloom.workbench.analysis.metrics import METRICS, TaskMetric, Unit, show, show_change
from spanloom.workbench.analysis.timeline import DAY, HOUR, Cell, Timeline, merged, summed, timeline
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import format_time

# The least change worth an alarm: a share of the usual value, or for rates and scores a difference.
_WATCHED = {
    "tokens": 0.15,
    "cost": 0.15,
    "latency": 0.25,
    "failures": 0.02,
    "tool_failures": 0.03,
    "checks": 0.03,
    "security": 0.01,
    "score": 0.05,
    "trajectory": 0.05,
}
JOINED_WITHIN = 6 * HOUR  # unusual stretches that are closer make one anomaly
_SIGMAS = 3.2
_MIN_TASKS, _MIN_HISTORY = 10, 20
_MEMORY = 7  # days, or windows of a day or more
_SURGE = 2.0
_VOLUME = TaskMetric("volume", "tasks", "count")


@dataclass(frozen=True)
class Anomaly:
    metric: str  # a key of METRICS, or `volume`
    label: str
    unit: Unit
    since: int
    until: int
    value: float
    expected: float
    tasks: int
    ongoing: bool  # it lasts until now
    ended: bool  # neither is true of one that lasts to the end of an earlier period

    @property
    def state(self) -> str:
        return "ongoing" if self.ongoing else "ended" if self.ended else "to the period's end"

    @property
    def message(self) -> str:
        value, expected = show(self.value, self.unit), show(self.expected, self.unit)
        return f"{self.label}: {value}, usually {expected} ({show_change(self.expected, self.value, self.unit)})"

    @property
    def explained_by(self) -> str:
        """The metric to give to `explain`."""
        return "tokens" if self.metric == "volume" else self.metric

    @property
    def command(self) -> str:
        return (
            f"spanloom explain {self.explained_by} --since {format_time(self.since)} --until {format_time(self.until)}"
        )


def anomalies(store: Store, wanted: Filter) -> list[Anomaly]:
    return anomalies_in(timeline(store, wanted))


def anomalies_in(line: Timeline) -> list[Anomaly]:
    """Those that last come first, and then the newest."""
    if not line.cells:
        return []
    cells = line.history + line.cells
    span = cells[-1].end_ns - cells[0].start_ns
    # Whole days show a small, lasting shift free of the daily rhythm; hours show a spike, and when it began.
    step = line.step_ns
    widths = {max(3 * HOUR, step), max(DAY, step)} if span >= 2 * DAY else {6 * step, 24 * step}
    scales = [_windows(cells, width) for width in sorted(widths)]
    found = []
    for metric in (*(METRICS[name] for name in _WATCHED), _VOLUME):
        flagged = [list(_flagged(metric, windows, span >= 2 * DAY)) for windows in scales]
        found += [_anomaly(metric, run, line) for run in _runs(metric, flagged)]
    recent = [anomaly for anomaly in found if anomaly.until > line.cells[0].start_ns]
    return sorted(recent, key=lambda anomaly: (anomaly.ended, -anomaly.since))


def _windows(cells: list[Cell], width: int) -> list[Cell]:
    """Counted back from the end, so that the newest is whole."""
    end = cells[-1].end_ns
    groups: dict[int, list[Cell]] = {}
    for cell in cells:
        groups.setdefault((end - cell.end_ns) // width, []).append(cell)
    return [
        replace(merged(group), start_ns=end - (back + 1) * width, end_ns=end - back * width)
        for back, group in groups.items()
    ]


def _flagged(metric: TaskMetric, windows: list[Cell], seasonal: bool) -> Iterator[tuple[Cell, float]]:
    """Each unusual window, with the value that was expected of it. It does not become part of the history."""
    usual: list[Cell] = []
    for window in windows:
        width = window.end_ns - window.start_ns
        usual = [peer for peer in usual if window.start_ns - peer.start_ns <= _MEMORY * max(DAY, width) + width]
        peers = usual
        if seasonal and width < DAY:  # the same time of day, and the windows beside it
            ages = ((window.start_ns - peer.start_ns + width, peer) for peer in usual)
            peers = [peer for age, peer in ages if age >= DAY and age % DAY <= 2 * width]
        if metric is _VOLUME:
            expected = _surge(window, peers) if seasonal else None
        else:
            expected = _departure(metric, window[metric.name], [peer[metric.name] for peer in peers], width >= DAY)
        if expected is not None:
            yield window, expected
        elif window.tasks:
            usual.append(window)


def _surge(window: Cell, peers: list[Cell]) -> float | None:
    # The history must reach back past a weekend.
    if len(peers) < 3 or window.start_ns - peers[0].start_ns < 4 * DAY:
        return None
    counts = [peer.tasks for peer in peers]
    most = max(counts)
    return median(counts) if window.tasks > max(_SURGE * most, most + _SIGMAS * math.sqrt(most), _MIN_HISTORY) else None


def _departure(metric: TaskMetric, now: Sample, peers: list[Sample], whole_days: bool) -> float | None:
    """The usual value, if `now` is further from it than chance and the swings between peers explain."""
    past = summed(peers)
    if now.count < _MIN_TASKS or past.count < _MIN_HISTORY:
        return None
    worse = (past.mean - now.mean) if metric.higher_is_better else (now.mean - past.mean)
    least = _WATCHED[metric.name] * (1 if metric.unit in ("rate", "score") else past.mean) * (1 if whole_days else 1.5)
    if worse <= least:
        return None
    peers = [peer for peer in peers if peer.count]
    if metric.unit == "rate":  # Anscombe's transform gives a rate the same variance however rare it is
        level, variance, own = _angle, 0.25, 0.25
    else:  # with its own variance, one huge task cannot raise an alarm
        level, variance, own = _mean, past.variance, max(past.variance, now.variance)
    scatter = sum(peer.count * (level(peer) - level(past)) ** 2 for peer in peers)
    swing = max(0.0, scatter - (len(peers) - 1) * variance) / past.count
    error = math.sqrt(own / now.count + variance / past.count + swing)
    return past.mean if abs(level(now) - level(past)) > _SIGMAS * error else None


def _angle(sample: Sample) -> float:
    return math.asin(math.sqrt((sample.total + 3 / 8) / (sample.count + 3 / 4)))


def _mean(sample: Sample) -> float:
    return sample.mean


def _runs(metric: TaskMetric, scales: list[list[tuple[Cell, float]]]) -> list[list[tuple[Cell, float]]]:
    """Windows that touch make one anomaly. A day whose excess lies in its flagged hours is told by those."""

    def excess(window: Cell, expected: float) -> float:
        sample = window[metric.name]
        return window.tasks - expected if metric is _VOLUME else abs(sample.total - expected * sample.count)

    flagged = list(scales[0])
    for day, expected in scales[1] if len(scales) > 1 else ():
        hours = [each for each in scales[0] if day.start_ns <= each[0].start_ns < day.end_ns]
        short = sum(hour.tasks for hour, _ in hours) * 2 < day.tasks
        if not (short and sum(excess(*hour) for hour in hours) > 0.7 * excess(day, expected)):
            flagged = [each for each in flagged if each not in hours] + [(day, expected)]
    runs: list[list[tuple[Cell, float]]] = []
    for window, expected in sorted(flagged, key=lambda each: each[0].start_ns):
        if runs and window.start_ns - runs[-1][-1][0].end_ns <= JOINED_WITHIN:
            runs[-1].append((window, expected))
        else:
            runs.append([(window, expected)])
    return runs


def _anomaly(metric: TaskMetric, run: list[tuple[Cell, float]], line: Timeline) -> Anomaly:
    whole = merged([window for window, _ in run])
    if metric is _VOLUME:
        value, expected = float(whole.tasks), sum(usual for _, usual in run)
    else:
        value = whole[metric.name].mean
        expected = sum(usual * window[metric.name].count for window, usual in run) / whole[metric.name].count
    later = sum(cell.tasks for cell in line.history + line.cells if cell.start_ns >= whole.end_ns)
    ended = later >= _MIN_TASKS or line.silent_since is not None
    figures = whole.start_ns, whole.end_ns, value, expected, whole.tasks
    return Anomaly(metric.name, metric.label, metric.unit, *figures, not (ended or line.goes_on), ended)
