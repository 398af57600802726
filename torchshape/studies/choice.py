"""Which of several label scores are the best, by a paired comparison that noise alone seldom decides."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

FEWEST_PROTEINS = 30
# The best of a dozen scores of noise lies further above chance than one does: this many half-widths of its interval.
_CLEAR_OF_CHANCE = 1.4


class Scored(NamedTuple):
    """One layer's label score. The ``replicates`` of all that are compared come from the same proteins and seed."""

    score: float
    low: float
    chance: float
    replicates: Tensor


def _among_the_best(scores: Tensor, errors: Tensor) -> Tensor:
    """Those that no other beats by more than noise would, allowing for the number of others (Hsu's method)."""

    def holds_its_own(i: int) -> Tensor:
        noise = errors - errors[i]
        scale = noise.std(1).clamp(min=1e-9)
        return ((scores - scores[i]) / scale).max() <= (noise / scale[:, None]).amax(0).quantile(0.975)

    return torch.stack([holds_its_own(i) for i in range(len(scores))])


def compared(layers: Sequence[Scored], count: int) -> pd.DataFrame:
    """For each: ``loss`` against the best, with ``low`` and ``high``; and ``among_best``, 1 or 0.

    That is NaN, with a ``note``, where the ``count`` proteins cannot tell.
    """
    scores = torch.tensor([layer.score for layer in layers], dtype=torch.float64)
    errors = torch.stack([layer.replicates for layer in layers]).double() - scores[:, None]
    known, best = errors.isfinite().all(1), int(scores.nan_to_num(-torch.inf).argmax())
    loss, reach = scores[best] - scores, 1.96 * (errors - errors[best]).std(1)
    table = pd.DataFrame({"loss": loss.tolist(), "low": (loss - reach).tolist(), "high": (loss + reach).tolist()})
    top = layers[best]
    if count < FEWEST_PROTEINS:
        note = f"it takes at least {FEWEST_PROTEINS} labelled proteins, and there are {count}"
    elif not known[best]:
        note = "the scores have no 95% intervals to compare; the notes say why"
    elif not top.score - _CLEAR_OF_CHANCE * (top.score - top.low) > top.chance:
        note = f"none is clearly better than chance, which is {top.chance:.2f}; the highest score is {top.score:.2f}"
    else:
        among = known.clone().masked_scatter(known, _among_the_best(scores[known], errors[known]))
        return table.assign(among_best=among.double().tolist(), note="")
    return table.assign(among_best=float("nan"), note=note)
