"""What a person was asked at an interrupt, and what their answer means."""

from typing import Any, NamedTuple

_APPROVER_KEYS = ("approver", "approved_by", "reviewer")


class Question(NamedTuple):
    tool: str | None
    arguments: Any
    detail: Any


def questions_in(value: Any) -> list[Question]:
    """One for each tool call that is put up for review; any other interrupt is a single question."""
    match value:
        case {"action_requests": [_, *_] as actions} if all(_is_action(each, "name") for each in actions):
            return [Question(each["name"], each.get("args"), each) for each in actions]
        case {"type": "tool_approval", "name": str(tool)}:
            return [Question(tool, value.get("args"), value)]
        case [_, *_] if all(
            isinstance(each, dict) and _is_action(each.get("action_request"), "action") for each in value
        ):
            return [
                Question(each["action_request"]["action"], each["action_request"].get("args"), each) for each in value
            ]
    return [Question(None, None, value)]


def answers_in(resume: Any, questions: list[Question]) -> list[Any]:
    """The answer to each question."""
    answers = resume.get("decisions") if isinstance(resume, dict) else resume
    if questions[0].tool is not None and isinstance(answers, list) and len(answers) == len(questions):
        return answers
    return [resume] * len(questions)


def approver_in(*sources: Any) -> str | None:
    names = [source.get(key) for source in sources if isinstance(source, dict) for key in _APPROVER_KEYS]
    return next((str(name) for name in names if type(name) in (str, int) and name != ""), None)


def decided_call(question: Question, answer: Any) -> tuple[Any, Any]:
    """The tool and arguments that will run."""
    match answer:
        case {"edited_action": {"name": str(tool), "args": arguments}}:
            return tool, arguments
        case {"type": "edit", "args": {"action": str(tool), "args": arguments}}:
            return tool, arguments
    return question.tool, question.arguments


def _is_action(action: Any, key: str) -> bool:
    return isinstance(action, dict) and isinstance(action.get(key), str)
