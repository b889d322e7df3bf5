"""`[home_assistant]`."""

from tracker.config.section import Keys, Section


class HomeAssistant(Section):
    targets: Keys = []
