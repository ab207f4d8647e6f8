"""What tracing costs: Spanloom and its peers side by side. Run `python -m benchmarks.overhead --help`.

Each contender has its own venv for each stack, with the same versions of everything that they share, and runs under
`opentelemetry-instrument` as one long-lived worker for each content mode. The workers drive the real SDKs over an
in-process transport, with the same seeded inputs, and export over OTLP to a receiver in another process.

They take turns of a few milliseconds on one core, in shuffled order, so that all meet the same machine noise.
The CPU added to an operation is the sum of two parts:

- the calling thread's time, less that of an untraced worker in the same round (a trimmed mean of the rounds,
  with a 95% bootstrap interval);
- all the time of the other threads, and of a flush of every signal at the end, divided by the operations.

The untraced worker is a separate process, so that a larger heap and colder caches count against a contender.
Two processes never run at quite the same speed, which the interval does not cover: a second untraced worker, the
control, shows how much that is. The report names any contender whose model spans, or with content on their content,
did not all arrive. If that is Spanloom, the run fails.
"""
