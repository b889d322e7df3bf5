"""The tracker inside the user's own program, and what it returns."""
