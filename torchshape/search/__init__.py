"""Homology search by the elastic distance between proteins' embeddings. This needs the extra ``proteins``."""

from .._core.errors import import_extra

import_extra("pandas", "proteins")

from .database import Database  # noqa: E402
from .hits import search  # noqa: E402
from .prepare import prepare_database  # noqa: E402

__all__ = ["Database", "prepare_database", "search"]
