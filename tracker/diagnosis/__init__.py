"""Whether a model forgets its start, and whether it fits a recording."""
