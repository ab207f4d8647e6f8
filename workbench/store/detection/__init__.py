"""What went wrong in one task, worked out as it is stored."""
