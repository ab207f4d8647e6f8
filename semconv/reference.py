"""The attribute table of docs/spans.md. `python -m spanloom.semconv.reference` prints it."""

from spanloom.semconv.attributes import REGISTRY


def reference() -> str:
    rows = (f"| `{name}` | {privacy.value} | {meaning} |" for name, privacy, meaning in REGISTRY.values())
    return "\n".join(("| Attribute | Privacy | Meaning |", "|---|---|---|", *rows))


if __name__ == "__main__":
    print(reference())
