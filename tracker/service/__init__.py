"""The daemon, and what it shares with a cluster's worker."""
