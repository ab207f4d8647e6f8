import os

import mlflow
import openai
from loop import answer
from shop import QUESTION, look_up

os.environ["MLFLOW_USE_DEFAULT_TRACER_PROVIDER"] = "false"  # it shares the global provider
os.environ["MLFLOW_TRACKING_URI"] = os.environ["OPENAI_BASE_URL"]  # it needs one, though it exports over OTLP
# Given an endpoint for metrics too, mlflow-tracing 3.19 raises NameError.
os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces"
mlflow.openai.autolog()


@mlflow.trace(span_type="AGENT")
def clerk(question):
    return answer(openai.OpenAI(), question, mlflow.trace(look_up, span_type="TOOL"))


print(clerk(QUESTION))
