"""Models that users write as plain Python functions."""
