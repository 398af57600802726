"""The estimators as functions: tensors in, tensors out.

Sequences are ``(B, L, D)`` with an optional ``mask`` ``(B, L)`` that is true at real tokens, or a list of
``(L_i, D)``. Point sets are ``(N, D)``. Results stay on the input's device. float64 stays float64, and all
else is computed in float32.
"""

from .._core.intervals import Interval
from .._points.idcor import IdCorResult
from .._points.label_score import LabelScoreResult
from .._points.neighborhoods import ImbalanceResult
from .._points.scales import MLEResult, ScalesResult
from .._shapes.karcher import KarcherMeanResult
from .._shapes.tangent_pca import ShapeSpaceResult
from .alignment import cka, distance_correlation, svcca
from .correlation import idcor
from .dissimilarities import rsa
from .elastic import AlignmentResult, elastic_align, elastic_distance, pairwise_elastic_distance
from .filtration import filtration_excess, filtration_moment, knn_hamming
from .intrinsic_dimension import effective_rank, participation_ratio, twonn
from .karcher import karcher_mean
from .label_score import label_score
from .neighborhoods import information_imbalance, neighborhood_overlap
from .neighbors import KnnResult, knn
from .point_procrustes import pointwise_drift, procrustes_distance
from .procrustes import pairwise_shape_distance, procrustes_align, shape_distance
from .scales import gride, mle_dimension, twonn_decimation
from .srv import srv_transform
from .tangent_pca import shape_space

__all__ = [
    "AlignmentResult",
    "IdCorResult",
    "ImbalanceResult",
    "Interval",
    "KarcherMeanResult",
    "KnnResult",
    "LabelScoreResult",
    "MLEResult",
    "ScalesResult",
    "ShapeSpaceResult",
    "cka",
    "distance_correlation",
    "effective_rank",
    "elastic_align",
    "elastic_distance",
    "filtration_excess",
    "filtration_moment",
    "gride",
    "idcor",
    "information_imbalance",
    "karcher_mean",
    "knn",
    "knn_hamming",
    "label_score",
    "mle_dimension",
    "neighborhood_overlap",
    "pairwise_elastic_distance",
    "pairwise_shape_distance",
    "participation_ratio",
    "pointwise_drift",
    "procrustes_align",
    "procrustes_distance",
    "rsa",
    "shape_distance",
    "shape_space",
    "srv_transform",
    "svcca",
    "twonn",
    "twonn_decimation",
]
