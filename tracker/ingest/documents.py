"""JSON that is not a message a line: an array of messages, or messages that are spread over lines."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tracker.ingest.messages import LARGEST_MESSAGE
from tracker.ingest.text import BLOCK, Skipped

_DECODER = json.JSONDecoder(strict=False)
# The brackets and commas of the outermost array are passed over like the space between messages.
_BETWEEN = re.compile(r"[\s,\[\]]*")


def is_document(lines: list[str]) -> bool:
    """From the first that are not blank. A broken first line of JSON Lines has a whole message after it."""
    first, second = [*map(str.strip, lines[:2]), ""][:2]
    if first.startswith("["):
        return first == "[" or (not _is_whole(first) and (len(first) > BLOCK // 2 or not _is_whole(second)))
    return bool(second) and not any(_is_whole(line.removesuffix(",")) for line in (first, second))


def _is_whole(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), dict | list)
    return False


def _may_be_cut_short(error: Exception, text: str) -> bool:
    return isinstance(error, json.JSONDecodeError) and (error.pos > len(text) - 16 or "Unterminated" in error.msg)


def split_document(blocks: Iterable[str]) -> Iterator[tuple[int, str] | Skipped]:
    """Each message, with the line where it begins. One that is broken is passed over up to the next as deeply set."""
    source, text, at, line, ended = iter(blocks), "", 0, 1, False
    resume: re.Pattern[str] | None = None
    while True:
        found = (resume.search if resume else _BETWEEN.match)(text, at)
        start = found.end() if found else max(text.rfind("\n"), len(text) - BLOCK, at)
        line, at, resume = line + text.count("\n", at, start), start, None if found else resume
        try:
            if not resume:
                at = _DECODER.raw_decode(text, start)[1]
                yield line, text[start:at]
                line += text.count("\n", start, at)
                continue
        except (ValueError, RecursionError) as error:
            cut_short = not ended and _may_be_cut_short(error, text)
            if start < len(text) and not (cut_short and len(text) - start < LARGEST_MESSAGE):
                cause = (
                    f"a message is larger than {LARGEST_MESSAGE >> 20} MiB"
                    if cut_short
                    else getattr(error, "msg", error)
                )
                before = text[text.rfind("\n", 0, start) + 1 : start]
                following = rf"{before}(?=\{{)" if text[start] == "{" else r"[ \t]*(?=[{\[])"
                resume = None if before.strip() else re.compile(rf"\n{following}")
                yield Skipped(line, f"not valid JSON{'' if resume else ' from here on'}: {cause}")
                if not resume:
                    return
                continue
        if ended:
            return
        # Twice as much each time, so that a long message is not parsed over and over.
        more = [next(source, "") for _ in range(1 + (len(text) - at) // BLOCK)]
        kept = max(text.rfind("\n", 0, at), at - 200, 0)
        text, at, ended = "".join([text[kept:], *more]), at - kept, not more[-1]
