"""The table of libraries in docs/frameworks.md. `python -m spanloom.instrumentation.reference` prints it."""

from spanloom.instrumentation.libraries import LIBRARIES


def reference() -> str:
    rows = (
        f"| {each.distribution} | `{each.name}` | {', '.join(f'`{rival}`' for rival in each.rivals)} |"
        for each in sorted(LIBRARIES, key=lambda each: each.distribution)
    )
    return "\n".join(("| Package | Name | Other vendors' instrumentors that are skipped |", "|---|---|---|", *rows))


if __name__ == "__main__":
    print(reference())
