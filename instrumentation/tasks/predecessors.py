"""Finds the loop that got the last reply in a request's history.

Tool call ids repeat across runs, so a match also covers the conversation so far and the ids. In doubt there is none.
"""

import re
from collections.abc import Hashable
from dataclasses import replace

from spanloom.core.recorder import Ids
from spanloom.instrumentation.messages import Prompt, Reply, text_in, tool_result_part
from spanloom.instrumentation.tasks.history import Turn, call_mark, last_turn, text_key
from spanloom.instrumentation.tasks.loop import Loop, registry
from spanloom.instrumentation.tasks.ownership import conflict, own_loop, person, same_person
from spanloom.runtime import runtime

_RANDOM_ID = 16  # characters; servers that count their tool calls give shorter ids
_TELLING_TURN = 40  # characters; "yes" and "Done." occur in many conversations
_MAX_NOTES = 3  # user's messages in a row, after the last reply
_MAX_RESULTS = 34  # messages that are looked through for tool calls whose results came as text
_RESULT = re.compile(r"\s*([\[{<]|\W*(tool|function|result|observation|output|error))", re.IGNORECASE)


def predecessor(turn: Turn, prompt: Prompt, ids: Ids) -> tuple[Loop | None, Turn]:
    """That loop, and the turn in which its reply stands."""
    if turn.reply is None and 0 <= turn.start <= 1 and not prompt.previous:
        return None, turn
    has_results = bool(turn.results)
    for _ in range(_MAX_NOTES):
        if turn.reply is None and turn.start >= 0:
            turn = last_turn(prompt, turn.start)
    own = own_loop(ids, with_task=True)
    loop = find(turn, prompt, ids, own or own_loop(ids))
    if loop is None and runtime.postponed:
        runtime.catch_up()  # that reply may not have been read yet
        loop = find(turn, prompt, ids, own_loop(ids))
    may_be_text = not has_results and (due := loop or own) is not None and due.expects_tools
    if may_be_text and (answered := _answered_as_text(prompt, ids, own)):
        return answered
    if loop is None and own is not None and own.expects_tools and _is_asker(own, ids, own):
        told = _told_as_text(own, prompt)
        return (None, turn) if told is None else (own, told)
    return loop, turn


def find(turn: Turn, prompt: Prompt, ids: Ids, own: Loop | None) -> Loop | None:
    """The loop that got the last reply of this turn, if exactly one can be told."""
    if turn.reply is None:
        keys: tuple[Hashable, ...] = (prompt.previous,)
    else:
        user_key = text_key(turn.text) if turn.start >= 0 or own is None else own.user_key
        keys = (turn.digest, turn.reply), ("loose", user_key, turn.reply)
    for loose, key in enumerate(keys):
        twins = [loop for loop in registry.by_reply.get(key, ()) if not conflict(loop.ids, ids)]
        if own is not None and own not in twins and key in own.keys and not conflict(own.ids, ids):
            twins.append(own)
        if loose:
            twins = [loop for loop in twins if _got_reply(loop, turn, ids, is_own=loop is own and len(twins) == 1)]
        if twins:
            return twins[0] if len(twins) == 1 else _tell_apart(twins, turn, ids, None if loose else own)
    return _find_by_call(turn, ids, own)


def _find_by_call(turn: Turn, ids: Ids, own: Loop | None) -> Loop | None:
    """For a history that has been rewritten, as by a summary or a clock, or whose tool calls have got other ids."""
    if turn.said is None or not turn.said.calls:
        return None
    call_id, name, arguments = turn.said.calls[-1]
    mark = call_mark(name, arguments)
    asking = {*registry.by_reply.get(mark, ()), *([own] if own is not None and mark in own.keys else ())}
    asking = {loop for loop in asking if not conflict(loop.ids, ids)}
    twins = [loop for loop in asking if len(call_id) >= _RANDOM_ID and (loop.digest, turn.reply) in loop.keys] or [
        loop
        for loop in asking
        # Clients give an id of their own to a call that came without one, and some drop the one that it came with.
        if (loop.digest == turn.digest and loop.gave_ids != bool(call_id))
        or (loop.expects_tools and _is_asker(loop, ids, own))
    ]
    return twins[0] if len(twins) == 1 else _tell_apart(twins, turn, ids, own)


def _is_asker(loop: Loop, ids: Ids, own: Loop | None) -> bool:
    return same_person(loop.ids, ids) or (loop is own and person(loop.ids) == person(ids))


def _answered_as_text(prompt: Prompt, ids: Ids, own: Loop | None) -> tuple[Loop, Turn] | None:
    """The loop and its turn, if the history has its tool calls and goes on with plain messages, of any role."""
    messages, (role, parts) = prompt.messages, prompt.dialect
    for end in range(len(messages) - 1, max(len(messages) - _MAX_RESULTS, 0), -1):
        if role(messages[end]) == "tool":
            return None
        if role(messages[end - 1]) == "assistant" and (said := Reply.of(parts(messages[end - 1]))).calls:
            break
    else:
        return None
    turn, texts = last_turn(prompt, end), [text_in(parts(each)) for each in messages[end:]]
    loop, whole = find(turn, prompt, ids, own), "\n".join(texts)
    if loop is None or not loop.expects_tools:
        return None
    # Where every function was watched and none ran, this may be the user's "never mind".
    none_ran = len(loop.requests) == len(said.calls) and all(each.detours and not each.raised for each in loop.requests)
    if none_ran and not (_RESULT.match(whole) or any(name in whole for _, name, _ in said.calls)):
        return None
    told = zip(said.calls, texts if len(texts) >= len(said.calls) else [whole] * len(said.calls), strict=False)
    return loop, replace(turn, results=[tool_result_part(key, text, name=name) for (key, name, _), text in told])


def _told_as_text(own: Loop, prompt: Prompt) -> Turn | None:
    """The task's turn, if the history has it and goes on with text that names the tools that were asked for."""
    turn, said = last_turn(prompt), ""
    for _ in range(_MAX_NOTES):
        if turn.start <= 0:
            break
        result, end = turn.text, turn.start
        turn = last_turn(prompt, end)
        said += result + (turn.said.text if turn.said is not None else "")
        if turn.digest == own.digest and any(name in said for name in own.tools):
            return replace(turn, results=[{"type": "tool_call_response", "response": result}] * len(own.tools))
    return None


def _got_reply(loop: Loop, turn: Turn, ids: Ids, is_own: bool = False) -> bool:
    """Whether a turn's last reply is evidence enough by itself, where the history before it differs."""
    if turn.said is None:
        return False
    if turn.said.calls:
        call_id, name, arguments = turn.said.calls[-1]
        return len(call_id) >= _RANDOM_ID or call_mark(name, arguments) in loop.asked
    return is_own and (same_person(loop.ids, ids) or len(turn.text) + len(turn.said.text) >= _TELLING_TURN)


def _tell_apart(twins: list[Loop], turn: Turn, ids: Ids, own: Loop | None) -> Loop | None:
    twins = [loop for loop in twins if person(loop.ids) == person(ids)] or twins
    twins = [loop for loop in twins if _got_reply(loop, turn, ids)] or twins
    if own in twins and all(loop.ids == twins[0].ids for loop in twins):
        return own  # of conversations that are the same in every word and id
    if len(twins) > 1:
        twins = [loop for loop in twins if loop.user_identity == id(turn.text)]
    return twins[0] if len(twins) == 1 else None
