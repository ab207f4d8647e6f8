"""Log records and events: their export, the content rule for them, and their redaction."""
