"""Pieces of PromQL that count a series from zero."""


def _selector(metric: str, *matchers: str) -> str:
    return f"{metric}{{{', '.join(matchers)}}}" if matchers else metric


def growth(metric: str, *matchers: str, by: str, window: str, before: str = "") -> str:
    """What counters gained in a window that ends now, or else `before` ago, summed by these labels.

    `increase` starts from a series' first sample, which is all there is of a short process. So a series that was absent
    when the window began counts whole, unless the hour before had it and it cannot have begun again from zero: its
    Collector (`instance`) was only out of reach, or it holds a process's own totals (`exported_instance`), which may
    move between Collectors.
    """
    series, of_process = _selector(metric, *matchers), _selector(metric, *matchers, 'exported_instance!=""')
    during = f"[{window}] offset {before}" if before else f"[{window}]"
    start = f"offset {window}{before}"
    return (
        f"sum by ({by}) (\n"
        f"  max_over_time({series}{during})\n"
        f"    unless {series} {start}\n"
        f"    unless (last_over_time({series}[1h] {start}) unless on (instance) up {start} == 1)\n"
        f"    unless ignoring (instance) last_over_time({of_process}[1h] {start})\n"
        f"  or increase({series}{during})\n"
        ")"
    )
