"""The list in docs/reference/libraries.md. `python -m spanloom.instrumentation.reference` prints it."""

from spanloom.instrumentation.libraries import LIBRARIES


def reference() -> str:
    rows = []
    for each in sorted(LIBRARIES, key=lambda each: each.distribution):
        rivals = ", ".join(f"`{rival}`" for rival in each.rivals)
        rows.append(f"- {each.distribution}: `{each.name}`" + (f" ({rivals})" if rivals else ""))
    return "\n".join(rows)


if __name__ == "__main__":
    print(reference())
