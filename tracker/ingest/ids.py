"""Target ids, and the 64-bit keys by which the engine knows them."""

import hashlib
import re
from numbers import Integral

LONGEST_ID = 256

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def id_text(given: object) -> str:
    """The one spelling of an id: 7 and "7" are the same target."""
    if type(given) is int and abs(given) < 2**64:
        return str(given)
    if given is None or (isinstance(given, str) and not given):
        raise ValueError("id is missing")
    if isinstance(given, bool) or not isinstance(given, str | int | Integral):
        raise ValueError(f"id must be a string or an integer, got {type(given).__name__}")
    if len(text := str(given)) > LONGEST_ID:
        raise ValueError(f"id is longer than {LONGEST_ID} characters")
    return text


class Keys(dict[str, int]):
    """An integer id is its own key, so that arrays of them need no Python; any other id is hashed."""

    def __init__(self, most_remembered: int) -> None:
        self._most_remembered = most_remembered

    def __missing__(self, text: str) -> int:
        if len(self) >= self._most_remembered:
            self.clear()
        if _INTEGER.fullmatch(id_text(text)) and -(2**63) <= int(text) < 2**63:
            key = int(text)
        else:
            key = int.from_bytes(
                hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True
            )
        self[text] = key
        return key
