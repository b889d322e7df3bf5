"""When to refit from scans, and on which."""

from dataclasses import dataclass

from engine.association.history import MOST_LEARNED, Scan

_FIRST_SCANS, _FEWEST_DETECTIONS, _YOUNG = 4, 24, 32
_LONGEST_REST, _LONGEST_INLINE = 1000, 10_000
"""Scans between refits: in a process of their own, and where they hold up the stream."""
_BLOCK_SCANS, _BLOCK_DETECTIONS, _REMEMBERED_BLOCKS = 16, 256, 64
_SLACK, _CHANGE = 0.2, 1.0
"""In the mean log-likelihood of a block's detections: what is put down to chance, and the sum beyond that which is a
change (Page's test)."""


@dataclass
class SceneSchedule:
    """Refits come ever more rarely. When the scans begin to fit better or worse, they start over from there."""

    seen: int = 0
    began: int = 0
    due: int = _FIRST_SCANS
    block_scans: int = 0
    block_detections: int = 0
    block_loglik: float = 0.0
    blocks: int = 0
    usual: float = 0.0
    better: float = 0.0
    worse: float = 0.0

    @property
    def is_young(self) -> bool:
        """Whether the running parameters may still be far off."""
        return self.seen - self.began < 2 * _YOUNG

    def note(self, loglik: float, detections: int) -> None:
        self.seen, self.block_scans = self.seen + 1, self.block_scans + 1
        self.block_detections, self.block_loglik = self.block_detections + detections, self.block_loglik + loglik
        if self.block_scans < _BLOCK_SCANS or self.block_detections < _BLOCK_DETECTIONS:
            return
        off = self.block_loglik / self.block_detections - self.usual
        if self.blocks:
            self.better, self.worse = max(self.better + off - _SLACK, 0.0), max(self.worse - off - _SLACK, 0.0)
        self.blocks = min(self.blocks + 1, _REMEMBERED_BLOCKS)
        self.usual += off / self.blocks
        if max(self.better, self.worse) > _CHANGE:
            self.began, self.due = self.seen - self.block_scans // 2, self.seen
            self._forget_the_usual()
        self.block_scans, self.block_detections, self.block_loglik = 0, 0, 0.0

    def note_adoption(self) -> None:
        if self.is_young:
            self._forget_the_usual()

    def take(self, held: list[Scan], *, inline: bool) -> list[Scan]:
        """The scans to learn from, if it is time."""
        if self.seen < self.due:
            return []
        age = self.seen - self.began
        detections = sum(len(scan.notes) for scan in held[-age:])
        if age < _YOUNG or detections < _FEWEST_DETECTIONS:
            rest = max(age * 2 // 3, 2)
        elif inline:
            rest = _LONGEST_INLINE if not self.is_young and detections > MOST_LEARNED / 2 else 3 * age
        else:
            rest = age
        self.due = self.seen + min(rest, _LONGEST_INLINE if inline else _LONGEST_REST)
        return held[-age:] if detections >= _FEWEST_DETECTIONS else []

    def _forget_the_usual(self) -> None:
        self.block_scans = self.block_detections = self.blocks = 0
        self.block_loglik = self.better = self.worse = 0.0
