"""Transfers from the RCSB and SCOPe, or from a mirror of both."""

import io
import re
import time
from collections.abc import Callable
from typing import TypeVar

import requests
from urllib3.exceptions import HTTPError

from .contents import check_size, read_within
from .files import MAX_FILE_BYTES
from .labels import MAX_TABLE_BYTES

ENTRIES = "https://files.rcsb.org/download"
DIR_CLA = "https://scop.berkeley.edu/downloads/parse/dir.cla.scope.2.08-stable.txt"
TIMEOUT = 60
PAUSES = (1.0, 4.0)

Result = TypeVar("Result")


class MissingError(ValueError):
    """The server says that it has no such file."""


class TransferError(ValueError):
    """No try gave a whole file."""


class Server:
    """Downloads within a time limit and a size limit, which biotite's ``rcsb.fetch`` does not offer."""

    def __init__(self, mirror: str | None = None) -> None:
        if mirror is not None and not mirror.startswith(("http://", "https://")):
            raise ValueError(f"a mirror's address must begin with http:// or https://, got {mirror!r}")
        self.mirror, self.session = mirror, requests.Session()
        self.session.headers["Accept-Encoding"] = "identity"

    def address(self, url: str) -> str:
        return url if self.mirror is None else f"{self.mirror.rstrip('/')}/{url.rpartition('/')[2]}"

    def _get(self, url: str, limit: int) -> bytes:
        with self.session.get(self.address(url), timeout=TIMEOUT, stream=True) as response:
            if response.status_code in (404, 410):
                raise MissingError("the server does not have it")
            response.raise_for_status()
            body = io.BytesIO()
            # Some servers declare a .gz file's own compression as the transfer's.
            for chunk in response.raw.stream(2**16, decode_content=not url.endswith(".gz")):
                check_size(body.tell() + body.write(chunk), limit)
        content = body.getvalue()
        if content[:100].lstrip().startswith(b"<"):
            if re.search(rb"404 Not Found|RCSB Protein Data Bank Error Page", content):
                raise MissingError("the server does not have it")
            raise ValueError(
                f"{self.address(url)} answered with a web page, perhaps one that blocks automatic downloads"
            )
        return content

    def entry(self, pdb_id: str) -> tuple[bytes, bytes]:
        """The mmCIF file, gzipped and not."""

        def once() -> tuple[bytes, bytes]:
            zipped = self._get(f"{ENTRIES}/{pdb_id}.cif.gz", MAX_FILE_BYTES)
            return zipped, read_within(io.BytesIO(zipped), MAX_FILE_BYTES, zipped=True)  # its checksum vouches for it

        return _retried(once)

    def classification(self) -> bytes:
        def once() -> bytes:
            content = self._get(DIR_CLA, MAX_TABLE_BYTES)
            if b"\tcl=" not in content:
                raise ValueError(
                    "the server did not send a dir.cla file, but perhaps a page that blocks automatic downloads"
                )
            return content

        return _retried(once)


def _retried(transfer: Callable[[], Result]) -> Result:
    for pause in (*PAUSES, 0):
        try:
            return transfer()
        except MissingError:
            raise
        except (requests.RequestException, HTTPError, ValueError) as error:
            reason = str(error)
            time.sleep(pause)
    raise TransferError(f"{len(PAUSES) + 1} tries failed; the last: {reason}")
