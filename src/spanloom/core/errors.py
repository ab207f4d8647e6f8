class UserError(ValueError):
    """Bad input. The message names the cause and, where there is one, the fix."""
