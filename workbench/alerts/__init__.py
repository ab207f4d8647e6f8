"""Tells a webhook of each new anomaly and error group."""
