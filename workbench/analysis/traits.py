"""What can be said of a conversation without its content, in words that follow "those that".

Nothing here may follow from a verdict, or it would be found to predict one.
"""

import re
from collections import Counter
from itertools import pairwise

from spanloom.workbench.store.detection.kinds import KINDS
from spanloom.workbench.store.queries.profiles import Profile

_TOLD_OTHERWISE = ("task_failure", "tool_failure", "bad_arguments", "retrieval_failure")


def traits_of(profile: Profile) -> set[str]:
    names = [name for name, _ in profile.calls]
    traits = {f"call {one} and then {other}" for one, other in pairwise(names) if one != other}
    for name, count in Counter(names).items():
        traits.update((f"call {name}", f"call {name} more than once")[:count])
    traits.update(f"call {name} last" for name in names[-1:])
    for name in {name for name, failed in profile.calls if failed}:
        traits.update((f"get an error from {name}", "get an error from a tool"))
    traits.update(f"show the finding “{KINDS[kind].title}”" for kind in profile.findings.difference(_TOLD_OTHERWISE))
    for workflow, prompt, agent, model in {turn[4:8] for turn in profile.turns}:
        used = {"the workflow": workflow, "the prompt version": prompt, "the agent version": agent, "the model": model}
        traits.update(f"use {what} {name}" for what, name in used.items() if name)
    if any(turn.status == "failed" and turn.error_type != "outcome" for turn in profile.turns):
        traits.add("end a task in an error")
    return traits


def lengths_of(profile: Profile) -> dict[str, int]:
    """By their words, with a place for the amount."""
    turns = profile.turns
    return {
        "take {} turns": len(turns),
        "make {} model calls": sum(turn.steps for turn in turns),
        "make {} tool calls": len(profile.calls),
        "call {} different tools": len({name for name, _ in profile.calls}),
        "read {} tokens": sum(turn.input_tokens or 0 for turn in turns),
        "write {} tokens": sum(turn.output_tokens or 0 for turn in turns),
    }


def of_one(trait: str) -> str:
    """The words for a single conversation: "calls X"."""
    return re.sub(r"^(\w+(?: only)? 1 [a-z ]+)s$", r"\1", trait).replace(" ", "s ", 1)
