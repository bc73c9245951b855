"""The container in which nvcc packs a module's code for several architectures."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import lz4.block
import zstandard

from apex_gpu.services.scheduler.access.result import Unresolved

MAGIC = b"\x50\xed\x55\xba\x01\x00"
PTX, CUBIN = 1, 2
MAX_UNPACKED_BYTES = 1 << 30
_HEADER = struct.Struct("<6xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_LZ4, _ZSTD = 0x2000, 0x8000


@dataclass(frozen=True)
class Entry:
    kind: int
    architecture: int
    flags: int
    payload: memoryview
    packed_size: int
    unpacked_size: int

    def unpack(self) -> bytes:
        if not self.flags & (_LZ4 | _ZSTD):
            return bytes(self.payload)
        if self.unpacked_size > MAX_UNPACKED_BYTES:
            raise Unresolved("its module is larger than 1 GiB")
        packed = self.payload[: self.packed_size]
        return (_unpack_lz4 if self.flags & _LZ4 else _unpack_zstd)(packed, self.unpacked_size)


def size(image: bytes, start: int = 0) -> int:
    return int(sum(_HEADER.unpack_from(image, start)))


def entries(image: bytes) -> Iterator[Entry]:
    """Raises ValueError or struct.error on a damaged image."""
    return entries_between(image, _HEADER.unpack_from(image)[0], size(image))


def entries_between(image: bytes, at: int, end: int) -> Iterator[Entry]:
    while at < end:
        kind, header, length, packed, architecture, flags, unpacked = _ENTRY.unpack_from(image, at)
        start, at = at + header, at + header + length
        if header < _ENTRY.size or at > min(end, len(image)):
            raise ValueError("an entry does not fit")
        yield Entry(kind, architecture, flags, memoryview(image)[start:at], packed, unpacked)


def _unpack_lz4(packed: memoryview, length: int) -> bytes:
    try:
        return bytes(lz4.block.decompress(packed, uncompressed_size=length))
    except lz4.block.LZ4BlockError as error:
        raise ValueError(error) from error


def _unpack_zstd(packed: memoryview, length: int) -> bytes:
    try:
        return zstandard.ZstdDecompressor().stream_reader(packed).read(length)
    except zstandard.ZstdError as error:
        raise ValueError(error) from error
