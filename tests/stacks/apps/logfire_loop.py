import logfire
import openai
from loop import answer
from shop import QUESTION, look_up

logfire.configure(send_to_logfire=False, console=False)
logfire.instrument_openai()


@logfire.instrument(record_return=True)
def clerk(question):
    return answer(openai.OpenAI(), question, logfire.instrument(record_return=True)(look_up))


print(clerk(QUESTION))
