"""The metadata at the start of a GGUF file."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from hotgraph.base.errors import Invalid
from hotgraph.base.limits import MIB
from hotgraph.models.shape import trained_context

_NUMBERS = dict(enumerate("BbHhIif?..Qqd"))
_TEXT, _LIST = 8, 9


def _read(file: BinaryIO, kind: int) -> Any:
    if kind not in (_TEXT, _LIST):
        code = "<" + _NUMBERS[kind]
        return struct.unpack(code, file.read(struct.calcsize(code)))[0]
    inner = _read(file, 4) if kind == _LIST else None
    if (length := _read(file, 10)) > 16 * MIB or inner == _LIST:
        raise ValueError
    if inner is None:
        return file.read(length).decode(errors="replace")
    return [_read(file, inner) for _ in range(length)]


def read_gguf(path: Path) -> dict[str, Any]:
    """The keys before the vocabulary. The `gguf` package needs numpy and seconds for the same."""
    metadata: dict[str, Any] = {}
    try:
        with path.open("rb") as file:
            magic, _version, _tensors, count = struct.unpack("<4sIQQ", file.read(24))
            if magic != b"GGUF":
                raise ValueError
            for _ in range(count):
                key = _read(file, _TEXT)
                if key == "tokenizer.ggml.tokens" and trained_context(metadata):
                    break
                metadata[key] = _read(file, _read(file, 4))
    except (struct.error, ValueError, KeyError):
        raise Invalid(f"{path} is not a whole GGUF file; download it again.") from None
    return metadata
