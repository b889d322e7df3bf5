"""The theory of a known finite chain: how fast it forgets, and where it began. Plain numpy, with no compiler."""
