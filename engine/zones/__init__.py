"""The chance that a target is in a zone, and steady changes of zone and of state."""
