"""Replacing several files of a folder at once."""

import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path


def replace_files(folder: Path, files: Mapping[str, bytes], outdated: Iterable[str]) -> None:
    """Write ``files`` and remove the ``outdated`` ones. If any step fails, the folder is left as it was.

    All is first written to a hidden folder, so that a full disk shows before anything old is touched.
    """
    moves: list[tuple[Path, Path]] = []
    name = "the report"
    try:
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder))
    except OSError as error:
        raise OSError(f"cannot write to the folder {folder}: {error.strerror}") from error

    def move(source: Path, target: Path) -> None:
        source.replace(target)
        moves.append((source, target))

    try:
        for name, content in files.items():
            (draft / name).write_bytes(content)
        for name in dict.fromkeys([*files, *outdated]):
            if (folder / name).is_file():
                move(folder / name, draft / f"{name}.old")
            if name in files:
                move(draft / name, folder / name)
    except BaseException as error:
        for source, target in reversed(moves):
            target.replace(source)
        shutil.rmtree(draft)
        if isinstance(error, OSError):
            reason = error.strerror or error
            raise OSError(f"cannot write {folder / name}: {reason}. The earlier report is as it was") from error
        raise
    shutil.rmtree(draft)
