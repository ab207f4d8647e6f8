"""The versions that tasks ran on, and which two a person means."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from spanloom.core.errors import UserError
from spanloom.workbench.analysis.dimensions import VERSIONED, dimension_named
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import samples
from spanloom.workbench.store.search import Filter

_LISTED, _LATEST = 12, 100


@dataclass(frozen=True)
class Version:
    by: str  # prompt_version, agent_version, model or tool
    name: str  # for a tool, `tool@version`
    tasks: int
    since: int
    until: int
    workflows: frozenset[str | None] = field(repr=False)

    @property
    def tool(self) -> str:
        return self.name.rpartition("@")[0] if self.by == "tool" else ""


def versions(store: Store, wanted: Filter, by: str) -> list[Version]:
    """In order of first use."""
    by = dimension_named(by, VERSIONED)
    parts = defaultdict(list)
    for key, *part in samples.versions(store, wanted, by):
        parts[key].append(part)
    found = []
    for key, part in parts.items():
        workflows, counts, firsts, lasts = zip(*part, strict=True)
        found.append(Version(by, key, sum(counts), min(firsts), max(lasts), frozenset(workflows)))
    return sorted(found, key=lambda version: (version.since, version.name))


def choose(store: Store, wanted: Filter, names: list[str], by: str | None) -> tuple[Version, Version, list[Version]]:
    """The baseline, the candidate, and all of their kind."""
    seen: list[Version] = []
    for dimension in [by] if by else VERSIONED:
        known = [each for each in versions(store, wanted, dimension) if each.tool in ("", wanted.tool or each.tool)]
        seen += known
        if len(names) == 2:
            olds, news = (_called(store, known, name) for name in names)
            pairs = [(old, new) for old in olds for new in news if old != new and old.tool == new.tool]
            if len(pairs) > 1:
                choices = "; ".join(f"{old.name} {new.name}" for old, new in pairs[:_LISTED])
                raise UserError(f"{' and '.join(names)} could mean several pairs; choose from {choices}")
            if pairs:
                return *pairs[0], known
            continue
        for new in reversed(_called(store, known, names[0]) if names else known):
            for old in reversed(known[: known.index(new)]):
                if (
                    old.tool == new.tool
                    and old.workflows & new.workflows
                    and not _are_partners(store, wanted, old, new)
                ):
                    return old, new, known
    if not store.find(wanted, limit=1):
        raise UserError("there is nothing to compare: no task matches")
    listed = ", ".join(version.name for version in sorted(seen, key=lambda version: -version.tasks)[:_LISTED])
    asked = f"{' and '.join(names)} are not two versions of one thing" if names[1:] else "no version has an earlier one"
    if names and not names[1:]:
        asked = f"{names[0]} is not a version with an earlier one"
    raise UserError(f"there is nothing to compare: {asked}; the tasks have {listed or 'no versions'}")


def _are_partners(store: Store, wanted: Filter, *pair: Version) -> bool:
    """Models that work in the same tasks, as a guard and a writer do, have not replaced each other."""
    if pair[0].by != "model":
        return False
    for model, other in (pair, pair[::-1]):
        latest = store.find(replace(wanted, model=model.name, until=model.until + 1), limit=_LATEST)
        calls = samples.usage(store, [task.id for task in latest])
        if (
            sum(kind == "model" and (version or name) == other.name for kind, name, version, *_ in calls)
            > len(latest) / 2
        ):
            return True
    return False


def _called(store: Store, known: list[Version], name: str) -> list[Version]:
    """By its full name; or a tool's by its version alone, and a model's by the name that was asked for."""
    if exact := [
        version for version in known if name in (version.name, version.tool and version.name.rpartition("@")[2])
    ]:
        return exact
    if not known or known[0].by != "model":
        return []
    answered = samples.models_answering(store, name)
    return [version for version in known if version.name in answered]
