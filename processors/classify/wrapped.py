"""The usage of the model calls under a span, and whether that span only repeats it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from spanloom.semconv import attributes as A

_REMEMBERED = 16  # single calls under one span


class TokenTotals(NamedTuple):
    given: int = 0
    produced: int = 0

    def plus(self, other: "TokenTotals") -> "TokenTotals":
        return TokenTotals(self.given + other.given, self.produced + other.produced)


_NONE = TokenTotals()


class Wrapped(NamedTuple):
    """Of bounded size, however many calls it stands for."""

    calls: tuple[TokenTotals, ...] = ()  # the latest
    chats: TokenTotals = _NONE
    embeddings: TokenTotals = _NONE
    in_tools: TokenTotals = _NONE  # calls that a tool or a retrieval made, which are in none of the other fields
    model: int = 0  # a hash of the latest call's model
    unmetered: bool = False  # a call reported no usage

    @classmethod
    def of_call(cls, attributes: Mapping[str, Any]) -> "Wrapped":
        used, model = _tally(attributes), _model(attributes)
        sums = (_NONE, used) if attributes.get(A.OPERATION) == "embeddings" else (used, _NONE)
        return cls((used,), *sums, _NONE, model, used == _NONE and attributes.get(A.STATUS) != "failed")

    def plus(self, later: "Wrapped") -> "Wrapped":
        return Wrapped(
            (self.calls + later.calls)[-_REMEMBERED:],
            self.chats.plus(later.chats),
            self.embeddings.plus(later.embeddings),
            self.in_tools.plus(later.in_tools),
            later.model or self.model,
            self.unmetered or later.unmetered,
        )

    @property
    def direct(self) -> TokenTotals:
        return self.chats.plus(self.embeddings)

    def behind_a_tool(self) -> "Wrapped":
        """A model call around a tool has asked for it, and so has usage of its own."""
        return Wrapped(in_tools=self.direct.plus(self.in_tools))

    def is_repeated_by(self, attributes: Mapping[str, Any]) -> bool:
        """Whether a model span around these calls has nothing to count of its own."""
        if not self.calls:
            return False
        used, direct = _tally(attributes), self.direct
        if used == _NONE:
            return _model(attributes) in (0, self.model)
        if direct == _NONE:
            return False
        if used in self.calls or used in (self.chats, self.embeddings, direct, direct.plus(self.in_tools)):
            return True
        # Layers differ on whether reasoning is output, and a sum cannot match where a call reported nothing.
        is_same_input = used.given == direct.given or (self.unmetered and used.given > direct.given)
        return is_same_input and _model(attributes) in (0, self.model)

    def is_measured_only_by(self, attributes: Mapping[str, Any]) -> bool:
        return self.unmetered and self.direct == _NONE and _tally(attributes) != _NONE


def _tally(attributes: Mapping[str, Any]) -> TokenTotals:
    given, produced = attributes.get(A.INPUT_TOKENS), attributes.get(A.OUTPUT_TOKENS)
    return TokenTotals(given if type(given) is int else 0, produced if type(produced) is int else 0)


def _model(attributes: Mapping[str, Any]) -> int:
    return hash(str(attributes.get(A.REQUEST_MODEL, "")).rpartition("/")[2])  # of no name, that is 0
