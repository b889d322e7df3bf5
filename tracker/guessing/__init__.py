"""From a sample of someone's data to a config for it."""
