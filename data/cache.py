"""The folder in which compiled programs wait for later runs. It only saves time: it may be absent or damaged."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

CHECKSUM_BYTES = hashlib.sha256().digest_size
_UNAVAILABLE = OSError, RuntimeError  # the second is raised for a user who has no home


def digest(*parts: object) -> str:
    """A name that changes whenever the text of any part does."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:32]


def _path(name: str) -> Path:
    return Path(os.environ.get("ISOPYRO_CACHE") or user_cache_path("isopyro"), f"{name}.program")


def recall(name: str) -> bytes | None:
    """What was kept under `name`, if it is there and whole."""
    with suppress(*_UNAVAILABLE):
        stored = _path(name).read_bytes()
        checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(content).digest():
            return content
    return None


def keep(name: str, content: bytes) -> None:
    """Store `content` in one step, if the folder can be written to."""
    with suppress(*_UNAVAILABLE):
        path = _path(name)
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
