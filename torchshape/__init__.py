"""Differentiable geometry of a network's hidden representations."""

from . import functional
from ._core.errors import GeometryWarning, MemoryBudgetError, UndefinedValueError
from ._core.memory import memory_budget
from ._core.precision import computed_in
from ._core.sharing import shared_work
from ._version import __version__
from .metrics.base import GeometryMetric, Needs
from .metrics.dimensions import Gride, MLEDimension, TwoNNDecimation
from .metrics.drift import Drift
from .metrics.elastic_distance import ElasticDistance
from .metrics.filtration import GraphFiltration
from .metrics.grouped import Grouped
from .metrics.label_score import LabelScore
from .metrics.layer_matrix import layer_similarity, layer_similarity_table
from .metrics.point_base import PairMetric, PointMetric
from .metrics.points import Collect, IdCor, TwoNN
from .metrics.shape_distance import ShapeDistance
from .metrics.shape_space import EffectiveDimension, FlattenedDimension, FrechetRadius, KarcherMean, ShapeSpace
from .metrics.similarity import (
    CKA,
    RSA,
    SVCCA,
    DistanceCorrelation,
    InformationImbalance,
    LabelOverlap,
    NeighborhoodOverlap,
    ProcrustesDistance,
)
from .metrics.streamed import EffectiveRank, ParticipationRatio
from .metrics.transforms import ProcrustesAlign, SRVTransform
from .probe.bind import Bind
from .probe.pictures import plot_probes, plot_similarity
from .probe.probe import Probe

__all__ = [
    "CKA",
    "RSA",
    "SVCCA",
    "Bind",
    "Collect",
    "DistanceCorrelation",
    "Drift",
    "EffectiveDimension",
    "EffectiveRank",
    "ElasticDistance",
    "FlattenedDimension",
    "FrechetRadius",
    "GeometryMetric",
    "GeometryWarning",
    "GraphFiltration",
    "Gride",
    "Grouped",
    "IdCor",
    "InformationImbalance",
    "KarcherMean",
    "LabelOverlap",
    "LabelScore",
    "MLEDimension",
    "MemoryBudgetError",
    "Needs",
    "NeighborhoodOverlap",
    "PairMetric",
    "ParticipationRatio",
    "PointMetric",
    "Probe",
    "ProcrustesAlign",
    "ProcrustesDistance",
    "SRVTransform",
    "ShapeDistance",
    "ShapeSpace",
    "TwoNN",
    "TwoNNDecimation",
    "UndefinedValueError",
    "__version__",
    "computed_in",
    "functional",
    "layer_similarity",
    "layer_similarity_table",
    "memory_budget",
    "plot_probes",
    "plot_similarity",
    "shared_work",
]
