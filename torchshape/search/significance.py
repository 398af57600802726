"""How unlikely a gain is between unrelated proteins, from each query's own gains with the background."""

from math import log, pi, sqrt
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

LEAST_BACKGROUND = 12
_TERMS = 3
_RELATED = 4.0  # a background protein this many deviations above the others is taken for a relative, and left out
# Proteins of different folds can look alike to a model, short ones above all, as zinc fingers do. So below p = 0.1 the
# tail is longer than the logistic one, by 1 + _SHORT / (the query's steps). That was fitted to SCOP40's odd folds.
_TAIL, _SHORT = log(9), 80
_LEAST_GAIN, _LEAST_DEVIATION = 1e-3, 1e-2


def _log_odds(gains: Tensor) -> Tensor:
    """A gain cannot pass 1. This scale goes on, so that a near copy stands out from any background."""
    return gains.double().logit(_LEAST_GAIN)


def _terms(lengths: Tensor) -> Tensor:
    """``(..., 3)`` for pairs' numbers of steps ``(2, ...)``: a constant, and an odd and an even term in their ratio."""
    ratio = lengths[1].log() - lengths[0].log()
    return torch.stack([torch.ones_like(ratio), ratio, 4 * (ratio / 2).cosh().log()], -1)


def _steadiness(lengths: Tensor) -> Tensor:
    """Longer curves average over more steps, so their gains vary less, in this proportion."""
    return (lengths[0] * lengths[1] / 150**2) ** (1 / 8)


class Null(NamedTuple):
    """For each query, a regression ``(Q, 3)`` of unrelated proteins' gains on the lengths, and its ``deviation``.

    The residuals of pairs from different folds are near a logistic distribution, which gives the p-values.
    """

    coefficients: Tensor
    deviation: Tensor

    @staticmethod
    def fit(gains: Tensor, lengths: Tensor, free_ends: bool) -> "Null":
        """From ``gains`` ``(Q, B)``, and those pairs' numbers of steps ``(2, Q, B)``."""
        values, terms = _log_odds(gains), _terms(lengths.double())
        steadiness = _steadiness(lengths.double())
        # Where the background's lengths say little, the gain falls as the root of their ratio, unless ends are free.
        prior = values.new_tensor([0, 0, 0 if free_ends else -0.25])
        penalty, values = values.new_tensor([0, 1, 1]).diag(), values - terms @ prior
        residuals = (values - values.median(1, keepdim=True).values) * steadiness
        deviation = 1.4826 * residuals.abs().median(1).values  # as for a normal distribution
        for _ in range(3):
            kept = residuals <= _RELATED * deviation[:, None]
            weighted = (terms * (kept * steadiness**2)[..., None]).mT
            coefficients = torch.linalg.solve(weighted @ terms + penalty, weighted @ values[..., None])
            residuals, count = (values - (terms @ coefficients)[..., 0]) * steadiness, kept.sum(1)
            deviation = ((residuals * kept).square().sum(1) / (count - _TERMS)).sqrt().clamp(min=_LEAST_DEVIATION)
        # A new pair strays further, since the regression and the deviation are themselves estimates.
        inflation = (count + _TERMS) / count * (count - _TERMS) / (count - _TERMS - 2)
        return Null(coefficients[..., 0] + prior, deviation * inflation.sqrt())

    def log_p(self, queries: Tensor, gains: Tensor, lengths: Tensor) -> Tensor:
        """``(P,)``, for pairs of these ``queries`` with those ``gains`` and numbers of steps ``(2, P)``."""
        expected = (_terms(lengths.double()) * self.coefficients[queries]).sum(1)
        residuals = (_log_odds(gains) - expected) * _steadiness(lengths.double())
        scores = residuals / self.deviation[queries] * pi / sqrt(3)
        in_tail = (scores - _TAIL).clamp(min=0) / (1 + _SHORT / lengths[0])
        return -softplus(scores.clamp(max=_TAIL) + in_tail)
