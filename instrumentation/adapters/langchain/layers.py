"""One span for a model call, whichever of a wrapping model, the model itself and its SDK know most about it."""

from typing import Any

from opentelemetry.context import Context, create_key, get_value

from spanloom.core.guard import contained
from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.hooks import Watch
from spanloom.instrumentation.messages import Prompt, Reply
from spanloom.instrumentation.models import ModelCall
from spanloom.semconv.operation import Operation

_LAYER_KEY = create_key("spanloom-langchain-model")


class Layer(Watch):
    """A LangChain model at work. The innermost layer fills the span; the others leave it alone."""

    model: ModelCall
    base: Context
    lent = False  # to a model that this one called

    def start(self, op: Operation, prompt: Prompt | None, context: Context, ids: Ids | None = None) -> None:
        outer: Any = context.get(_LAYER_KEY)
        inside = outer is not None and driver.call_in(context) is outer.model.call
        if inside and outer.model.call.op.operation == op.operation and outer.fills_span:
            outer.lent = True
            self.model, self.base = outer.model, outer.base
            vars(self.model.call.op).update(vars(op))
        else:
            self.base = outer.base if inside and not outer.fills_span else context
            self.model = ModelCall(op, prompt, self.base, ids=ids)
        self.context = Context({**self.model.call.context, _LAYER_KEY: self})

    @property
    def fills_span(self) -> bool:
        return not (self.lent or self.model.claimed or self.model.call.ended)

    def finish(self, result: Any, error: BaseException | None) -> None:
        self.conclude(result, error)
        del self.context  # it refers back to this layer, and would keep the prompt until a collection

    def conclude(self, result: Any, error: BaseException | None) -> None:
        if self.fills_span:
            reply = None
            with contained:
                reply = self.fill(self.model.call, result)
            self.model.finish(reply, error)

    def fill(self, call: driver.Call, result: Any) -> Reply | None:
        raise NotImplementedError


def current_layer() -> Any:
    return get_value(_LAYER_KEY)


def model_name(model: Any, kwargs: dict[str, Any]) -> str | None:
    fields = getattr(model, "__dict__", {})
    names = (kwargs.get("model"), fields.get("model_name"), fields.get("model"), fields.get("model_id"))
    return next((name for name in names if name and isinstance(name, str)), None)
