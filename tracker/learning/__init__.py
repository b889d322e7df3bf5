"""Learning a config's parameters: live from windows, or offline from a recording. And a known chain's start law."""
