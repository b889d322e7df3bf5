"""`[feed]`: how a foreign feed's messages or a file's columns become observations."""

from tracker.config.section import Section


class Feed(Section):
    pass
