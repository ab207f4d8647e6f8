from pathlib import Path

import openai
import openlit
from loop import answer
from shop import QUESTION, look_up

Path("prices.json").write_text("{}")  # or it would download them
openlit.init(pricing_json="prices.json")
with openlit.start_trace("clerk") as task:
    task.set_result(said := answer(openai.OpenAI(), QUESTION, openlit.trace(look_up)))
print(said)
