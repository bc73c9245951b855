"""The bytes of a recording. Every later release must read what this one writes."""

import json
import struct
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np

from apex_gpu.ring.layout import RECORD, Records

MAGIC = b"APEXREC\n"
VERSION = 1
FILE_HEADER = struct.Struct("<8sI")
BLOCK_HEADER = struct.Struct("<II")  # the compressed size, and its CRC-32
TEXT_SIZE = struct.Struct("<I")
BLOCK_RECORDS = 1 << 17
LARGEST_BLOCK = 32 << 20
# Written out, so that a change to the ring cannot change the format.
STORED_RECORD = np.dtype(
    [
        ("time", "<u8"),
        ("duration", "<u8"),
        ("object", "<u8"),
        ("amount", "<u8"),
        ("subject", "<u4"),
        ("thread", "<u2"),
        ("kind", "u1"),
        ("flags", "u1"),
    ]
)


def encode_block(content: Mapping[str, Any], records: Records | None = None) -> bytes:
    text = json.dumps(content, separators=(",", ":"), default=vars).encode()
    packer = zlib.compressobj(1)
    packed = packer.compress(TEXT_SIZE.pack(len(text)) + text)
    if records is not None and len(records):
        stored = records.astype(STORED_RECORD)
        stored["time"][1:] -= records["time"][:-1]
        # Byte by byte across the records, most planes are constant or repeat with the step.
        planes = stored.view(np.uint8).reshape(len(stored), -1).T
        packed += packer.compress(planes.tobytes())
    packed += packer.flush()
    return BLOCK_HEADER.pack(len(packed), zlib.crc32(packed)) + packed


def decode_block(packed: bytes) -> tuple[dict[str, Any], Records]:
    payload = zlib.decompressobj().decompress(packed, LARGEST_BLOCK)
    end = TEXT_SIZE.size + TEXT_SIZE.unpack_from(payload)[0]
    planes = np.frombuffer(payload, np.uint8, offset=end).reshape(STORED_RECORD.itemsize, -1)
    stored = np.frombuffer(bytearray(planes.T.tobytes()), STORED_RECORD)
    stored["time"] = stored["time"].cumsum()
    return json.loads(payload[TEXT_SIZE.size : end]), stored.astype(RECORD, copy=False)


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    return {field.name: field.type for field in fields(kind)}


def rebuild(kind: Any, stored: Any) -> Any:
    """Makes a value of the annotated type from its JSON, or raises TypeError.

    Keys that a later release added to a dataclass are passed over.
    """
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if stored is None else rebuild(arguments[0], stored)
    expected = dict if is_dataclass(kind) else origin or kind
    if type(stored) is not expected and (type(stored), expected) != (int, float):
        raise TypeError(f"expected {kind}")
    if origin is list:
        is_plain = set(map(type, stored)) <= {arguments[0]}
        return stored if is_plain else [rebuild(arguments[0], each) for each in stored]
    if origin is dict:
        return {key: rebuild(arguments[1], each) for key, each in stored.items()}
    if expected is dict:
        types = _field_types(kind)
        return kind(**{key: rebuild(types[key], stored[key]) for key in stored.keys() & types})
    return stored
