"""Ratios against the best peer, and the report in Markdown."""

import statistics
from collections.abc import Iterable, Iterator

from benchmarks.overhead.contenders import PEERS, SPANLOOM, STOCK
from benchmarks.overhead.measure import CONTROL, Figures
from benchmarks.overhead.workloads import WORKLOADS


def standings(workloads: Figures, content: str) -> Figures:
    """The best peer's added CPU over Spanloom's. There is no ratio where either is lost in the noise."""
    rows: Figures = {}
    for key, result in workloads.items():
        added = result["added"]
        peers = {peer.name: added[name] for peer in PEERS if (name := f"{peer.name}.{content}") in added}
        peers = {name: figures for name, figures in peers.items() if figures["spans"]}  # or it lacks that library
        if peers and (ours := added.get(f"{SPANLOOM.name}.{content}")):
            best = min(peers, key=lambda name: peers[name]["cpu_us"])
            clear = ours["interval_us"][0] > 0 and peers[best]["interval_us"][0] > 0
            rows[key] = {"best_peer": best, "ratio": peers[best]["cpu_us"] / ours["cpu_us"] if clear else None}
    ratios = [row["ratio"] for row in rows.values() if row["ratio"]]
    return {
        "workloads": rows,
        "counted": len(ratios),
        "geometric_mean": statistics.geometric_mean(ratios) if ratios else None,
    }


def problems(workloads: Figures) -> list[str]:
    """Each failed check of the export."""
    return [
        f"{name}, {key}: {problem}"
        for key, result in workloads.items()
        for name, figures in result["added"].items()
        for problem in figures.get("problems", ())
    ]


def markdown(run: Figures) -> str:
    parts = [f"# Overhead\n\n{run['machine']}; OTLP over {run['protocol']}; {run['seconds']:.0f} s."]
    for content in run["standings"]:
        parts += _mode(run, content)
    if start_up := run["start_up"]:
        stock = start_up[STOCK.name]["wall_ms"]
        rows = (
            [name, f"{times['wall_ms']:,.0f}", f"{times['cpu_ms']:,.0f}", f"{times['wall_ms'] / stock:.2f}x"]
            for name, times in start_up.items()
        )
        parts += ["## Start-up of an empty script", _table(["Distro", "Wall ms", "CPU ms", "Against stock"], rows)]
    if failed := problems(run["workloads"]):
        parts += ["## Failed checks, for an average operation", "\n".join(f"- {text}" for text in failed)]
    return "\n\n".join(parts) + "\n"


def _mode(run: Figures, content: str) -> Iterator[str]:
    names, standing = run["contenders"], run["standings"][content]
    cpu, export = [], []
    for key, result in run["workloads"].items():
        added = [result["added"][f"{name}.{content}"] for name in names]
        title, row = WORKLOADS[key].title, standing["workloads"].get(key, {})
        ratio = f"{row['ratio']:.2f}x" if row.get("ratio") else "-"
        untraced, control = f"{result['untraced_us']:,.0f}", result["added"][CONTROL]
        cpu.append([title, untraced, *map(_cpu, [control, *added]), row.get("best_peer", "-"), ratio])
        export.append([title, f"{result['operations']:,}", *map(_export, added)])
    yield f"## Content {content}"
    yield "CPU added to an operation, in µs, with half its 95% interval. The control adds nothing."
    yield _table(["Workload", "Untraced", "Control", *names, "Best peer", "Ratio"], cpu)
    if mean := standing["geometric_mean"]:
        yield f"Geometric mean of the ratio: **{mean:.2f}x**, over {standing['counted']} of {len(cpu)} workloads."
    yield (
        "Spans and bytes exported for an operation / µs of the CPU above spent in other threads and the flush / "
        "µs added to the p99 latency (of one turn, in the tool loop)."
    )
    yield _table(["Workload", "Operations", *names], export)


def _cpu(figures: Figures) -> str:
    low, high = figures["interval_us"]
    return f"{figures['cpu_us']:,.0f} ± {(high - low) / 2:,.0f}"


def _export(figures: Figures) -> str:
    return "{spans:.3g} spans, {bytes:,.0f} B / {background_us:,.0f} / {p99_us:,.0f}".format_map(figures)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] + ["--:"] * (len(header) - 1), *rows))
