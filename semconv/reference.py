"""The list in docs/reference/attributes.md. `python -m spanloom.semconv.reference` prints it."""

from itertools import groupby

from spanloom.semconv.attributes import REGISTRY, Privacy


def reference() -> str:
    rows = []
    for (privacy, meaning), alike in groupby(REGISTRY.values(), lambda each: (each.privacy, each.meaning)):
        names = ", ".join(f"`{each.name}`" for each in alike)
        kind = "" if privacy is Privacy.STRUCTURAL else f" ({privacy.name.lower()})"
        rows.append(f"- {names}{kind}: {meaning}")
    return "\n".join(rows)


if __name__ == "__main__":
    print(reference())
