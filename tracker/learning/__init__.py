"""Learning a config's parameters: live from windows, or offline from a recording."""
