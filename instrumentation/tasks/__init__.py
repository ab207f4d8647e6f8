"""Tasks: the calls that they are made of, and how one is inferred from a hand-written tool loop."""
