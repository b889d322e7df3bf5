"""Windowed EM: which observations to learn from, the E-step, and the search."""
