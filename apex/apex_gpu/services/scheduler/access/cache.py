"""Results on disk, one small file for each kernel. The cache only saves time: it never fails."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import msgspec

from apex_gpu.services.scheduler.access.cubin import Kernel
from apex_gpu.services.scheduler.access.result import Access, Barrier, Result


def default_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "apex-gpu", "access")


@cache
def analysis_version() -> str:
    """A hash of this package's source, so that no change to it can meet an older result."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return _digest(b"".join(path.read_bytes() for path in sources))


def key_of(kernel: Kernel) -> str:
    facts = analysis_version(), kernel.parameter_bytes, kernel.jump_tables, kernel.assert_handlers
    return _digest(repr(facts).encode() + kernel.code)


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> Result | None:
        try:
            self._check_folder()
            checksum, _, content = (self._folder / key).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(key, content):
            return None
        fields = msgspec.json.decode(content)
        return Barrier(**fields) if "reason" in fields else msgspec.convert(fields, Access)

    def put(self, key: str, result: Result) -> None:
        content = msgspec.json.encode(result)
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._check_folder()
            with NamedTemporaryFile(dir=self._folder, prefix="partial-") as file:
                file.write(_checksum(key, content) + b"\n" + content)
                file.flush()
                # Closing then fails to remove the temporary name, which is suppressed too.
                os.replace(file.name, self._folder / key)

    def _check_folder(self) -> None:
        """Whoever can write an entry can make this user's kernels race."""
        status = self._folder.stat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise PermissionError(self._folder)


def _checksum(key: str, content: bytes) -> bytes:
    return _digest(key.encode() + content).encode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
