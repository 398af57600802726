"""A file's bytes: read within a limit, gzipped or not, and written whole or not at all."""

import gzip
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

MAX_LINES = 20_000_000


def read_within(file: IO[bytes], limit: int, zipped: bool) -> bytes:
    try:
        content = (gzip.GzipFile(fileobj=file) if zipped else file).read(limit + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"it cannot be read as gzip ({error})") from None
    check_size(len(content), limit)
    if not content:
        raise ValueError("it is empty")
    return content


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"it is over the limit of {limit >> 20} MiB, counted after decompression")


def check_lines(text: str, limit: int) -> None:
    """A short line costs far more memory than its bytes, so a limit on size is not enough."""
    if max(text.count("\n"), text.count("\r")) > limit:
        raise ValueError(f"it is over the limit of {limit:,} lines")


def read_bytes(path: Path, limit: int) -> bytes:
    check_size(path.stat().st_size, limit)
    with path.open("rb") as file:
        return read_within(file, limit, zipped=path.suffix.lower() == ".gz")


def write_by_draft(path: Path, write: Callable[[Path], object], drafts: Path) -> None:
    """``write`` fills a file in the folder ``drafts``. It appears at ``path`` whole and on the disk, or not at all."""
    draft = drafts / f".{path.name}.{os.getpid()}.part"  # hidden, so never read as input
    try:
        write(draft)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_by_draft(path, lambda draft: draft.write_bytes(content), path.parent)
