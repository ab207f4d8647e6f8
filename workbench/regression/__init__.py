"""The release gate: runs an agent on cases, with replay, and compares it with a baseline."""
