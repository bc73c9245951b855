"""The bytes of a recording. Every later release must read what this one writes."""

import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from apex_gpu.analysis.recording.limits import LARGEST_BLOCK, MOST_PACKING, PastLimit
from apex_gpu.ring.layout import RECORD, Records
from apex_gpu.support.untrusted_json import parse_json

MAGIC = b"APEXREC\n"
VERSION = 1
FILE_HEADER = struct.Struct("<8sI")
BLOCK_HEADER = struct.Struct("<II")  # the compressed size, and its CRC-32
TEXT_SIZE = struct.Struct("<I")
BLOCK_RECORDS = 1 << 17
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
    most = min(LARGEST_BLOCK, MOST_PACKING * len(packed))
    payload = zlib.decompressobj().decompress(packed, most + 1)
    if len(payload) > most:
        raise PastLimit(f"a block of {len(packed):,} bytes that unpacks to more than {most:,}")
    end = TEXT_SIZE.size + TEXT_SIZE.unpack_from(payload)[0]
    planes = np.frombuffer(payload, np.uint8, offset=end).reshape(STORED_RECORD.itemsize, -1)
    stored = np.frombuffer(bytearray(planes.T.tobytes()), STORED_RECORD)
    stored["time"] = stored["time"].cumsum()
    return parse_json(payload[TEXT_SIZE.size : end]), stored.astype(RECORD, copy=False)
