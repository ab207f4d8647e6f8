"""Statistics, findings and explanations over stored tasks."""
