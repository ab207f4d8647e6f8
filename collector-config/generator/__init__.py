"""Writes rules.yaml and backends/ from Spanloom's Python tables, so that each rule is stated once."""
