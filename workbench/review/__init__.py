"""The queue of tasks that need a person."""
