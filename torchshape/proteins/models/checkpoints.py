"""Downloading checkpoints, and reading them without running their code."""

import argparse
import hashlib
import zipfile
from http.client import HTTPException
from pathlib import Path
from typing import Any

import torch


def read_checkpoint(path: Path) -> Any:
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except PermissionError:
        raise
    except Exception as error:  # a damaged pickle raises all kinds, and torch's message advises an unsafe load
        raise ValueError(
            f"{path} is damaged, is not a PyTorch file, or holds objects other than tensors, which could run code"
        ) from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(url: str, sha256: str | None = None) -> Path:
    """The file in torch's cache of checkpoints, which fair-esm uses too."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.is_file() or (sha256 and file_digest(path) != sha256):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), hash_prefix=sha256, progress=False)
        except (HTTPException, OSError, RuntimeError) as error:
            raise OSError(
                f"cannot download {url} ({error}); fetch it yourself, and give its path as the model"
            ) from error
    return path
