"""Errors whose message is meant for the user."""


class TrackerError(Exception):
    """The command line prints it as one line."""


class ConfigError(TrackerError, ValueError):
    """A config that cannot be read, or describes no valid tracker."""


class ObservationError(TrackerError, ValueError):
    """Observations that cannot be used."""


class FitError(TrackerError, ValueError):
    """Data from which the model's parameters cannot be had."""
