"""The manual API. `spanloom` itself exports its names. All of it is harmless while Spanloom is not active."""
