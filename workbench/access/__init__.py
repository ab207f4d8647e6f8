"""Who may see what, and for how long: tokens, routes, retention, erasure and the audit log."""
