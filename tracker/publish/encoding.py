"""The two formats of outgoing messages."""

from collections.abc import Callable
from typing import Any

import msgpack
import msgspec

# msgspec's JSON is strict (what is not finite becomes null), and several times faster than the standard library's.
_JSON = msgspec.json.Encoder()

ENCODERS: dict[str, Callable[[Any], bytes]] = {"json": _JSON.encode, "msgpack": msgpack.packb}
json_lines = _JSON.encode_lines
