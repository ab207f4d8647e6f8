"""The gate that every span passes, and its stages."""
