"""The commands' analyses: proteins and a model in, a tidy table out. This needs the extra ``proteins``."""

from .._core.errors import import_extra

import_extra("pandas", "proteins")

from .compare import compare_study  # noqa: E402
from .context import context_study  # noqa: E402
from .drift import drift_study  # noqa: E402
from .layers import layers_study  # noqa: E402
from .mutants import mutants_study  # noqa: E402
from .residue_values import residues_study  # noqa: E402
from .similarity import similarity_study  # noqa: E402

__all__ = [
    "compare_study",
    "context_study",
    "drift_study",
    "layers_study",
    "mutants_study",
    "residues_study",
    "similarity_study",
]
