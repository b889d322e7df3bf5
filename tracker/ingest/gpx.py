"""GPX tracks, as a table under the tracker's own names."""

from collections.abc import Iterator
from xml.parsers import expat

from tracker.ingest.messages import LARGEST_MESSAGE
from tracker.ingest.rows import Header, Table
from tracker.ingest.text import BLOCK, DamageError, Skipped, Stream

_NAMES = ["id", "lat", "lon", "t", "alt", "speed", "course"]
# Speed and course are GPX 1.0's, or stand in an extension, in the same units.
_PLACES = {"time": 3, "ele": 4, "speed": 5, "course": 6}
_DEEPEST, _LONGEST_TEXT = 200, 1000


def read_gpx(stream: Stream, file: str, id: str) -> Iterator[Table | Skipped]:
    """A track's name is its id. With none, that is `id`, and from the second such track on a number after it."""
    tracks = _Tracks(Header(file, _NAMES, ["."] * len(_NAMES), id, standard=True))
    parser, given = tracks.parser, 0
    try:
        while block := stream.bytes.read(BLOCK):
            parser.Parse(block if given else block.lstrip())
            if (given := given + len(block)) - parser.CurrentByteIndex > LARGEST_MESSAGE:
                raise DamageError(f"a tag is longer than {LARGEST_MESSAGE >> 20} MiB")
            yield from tracks.take()
        stream.check()
        parser.Parse(b"", True)
    except (expat.ExpatError, DamageError, LookupError, ValueError) as error:
        yield Skipped(parser.CurrentLineNumber, f"not valid GPX from here on: {error}")
    yield from tracks.take()


class _Tracks:
    def __init__(self, header: Header) -> None:
        self._table, self._skipped = Table(header, [], []), list[Skipped]()
        self._open: list[str] = []
        self._point: list[str] = []
        self._name, self._text, self._unnamed, self._line = "", "", 0, 0
        self.parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.EntityDeclHandler = self._add_text, self._refuse_entities

    def take(self) -> list[Table | Skipped]:
        taken: list[Table | Skipped] = [self._table, *self._skipped]
        self._table, self._skipped = Table(self._table.header, [], []), []
        return taken

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._open.append(name := tag.rpartition(":")[2].lower())
        self._text, line = "", self.parser.CurrentLineNumber
        if self._open[0] != "gpx":
            raise DamageError(f"expected <gpx>, got <{tag:.40}>")
        if len(self._open) > _DEEPEST:
            raise DamageError(f"it is nested more than {_DEEPEST} deep")
        if name == "trk":
            self._name = ""
        elif name == "trkpt":
            if not self._name:
                self._unnamed += 1
                self._name = self._table.header.id + f"-{self._unnamed}" * (self._unnamed > 1)
            self._point = [self._name, attributes.get("lat", ""), attributes.get("lon", ""), *[""] * len(_PLACES)]
            self._line = line
        elif name in ("wpt", "rtept"):
            self._skipped.append(Skipped(line, "a waypoint is no part of a track", "ignored"))

    def _add_text(self, text: str) -> None:
        self._text = (self._text + text).lstrip()[:_LONGEST_TEXT]

    def _end(self, _: str) -> None:
        name = self._open.pop()
        if name == "name" and self._open[-1] == "trk":
            self._name = self._text.strip()
        elif name in _PLACES and self._point:
            self._point[_PLACES[name]] = self._point[_PLACES[name]] or self._text
        elif name == "trkpt" and self._point:
            self._table.cells.append(self._point)
            self._table.lines.append(self._line)
            self._point = []

    def _refuse_entities(self, *_: object) -> None:
        raise DamageError("it declares entities, which can grow without bound")
