"""The two-layer regressor that Yang et al. (2024) train on frozen embeddings."""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import UndefinedValueError
from .._core.precision import full_precision

HIDDEN = 16
FEWEST_EXAMPLES = 20
_STEPS, _CHECK_EVERY, _PATIENCE = 2000, 20, 400
_BATCH, _RATE, _DECAY = 256, 3e-3, 1e-2


class Regression(NamedTuple):
    hidden: Tensor
    predictions: Tensor


def _layer(inputs: int, outputs: int, generator: torch.Generator) -> list[Tensor]:
    """As ``nn.Linear`` starts, which would draw from the global generator."""
    shapes = (inputs, outputs), (outputs,)
    return [((2 * torch.rand(shape, generator=generator) - 1) / inputs**0.5).requires_grad_() for shape in shapes]


def _forward(x: Tensor, weights: list[Tensor]) -> Regression:
    hidden = (x @ weights[0] + weights[1]).relu()
    return Regression(hidden, (hidden @ weights[2] + weights[3])[:, 0])


@torch.inference_mode(False)
@torch.enable_grad()
@full_precision()
def regress(x: Tensor, scores: Tensor, known: Tensor, seed: int) -> Regression:
    """Learn ``scores`` from the rows of ``x`` listed in ``known``, and apply that to all rows.

    An eighth of the known rows is set aside to choose the step at which training stops.
    """
    if len(known) < FEWEST_EXAMPLES:
        raise UndefinedValueError(
            f"the regressor needs {FEWEST_EXAMPLES} mutants with a score to learn from, besides those held out to "
            "test it"
        )
    if not x.isfinite().all():
        raise UndefinedValueError("the model gave NaN or infinity")
    scores = scores.double()
    spread, mean, scale = x[known].var(0).mean().sqrt(), scores[known].mean(), scores[known].std()
    if spread <= 1e-5 * x.square().mean().sqrt() or scale == 0:
        raise UndefinedValueError(
            f"the regressor has nothing to learn: all mutants have the same {'embedding' if scale else 'score'}"
        )
    x, y = (x - x[known].mean(0)) / spread, ((scores - mean) / scale).float()
    generator = torch.Generator().manual_seed(seed)
    check, train = known[torch.randperm(len(known), generator=generator)].tensor_split([len(known) // 8])
    weights = _layer(x.shape[1], HIDDEN, generator) + _layer(HIDDEN, 1, generator)
    optimizer = torch.optim.AdamW(weights, lr=_RATE, weight_decay=_DECAY)

    def loss(rows: Tensor) -> Tensor:
        return (_forward(x[rows], weights).predictions - y[rows]).square().mean()

    least, best_step, best = torch.inf, 0, weights
    for step in range(1, _STEPS + 1):
        optimizer.zero_grad()
        loss(train[torch.randint(len(train), (_BATCH,), generator=generator)]).backward()
        optimizer.step()
        if step % _CHECK_EVERY == 0 and (error := loss(check).item()) < least:
            least, best_step, best = error, step, [weight.detach().clone() for weight in weights]
        if step - best_step >= _PATIENCE:
            break
    hidden, predictions = _forward(x, [weight.detach() for weight in best])
    return Regression(hidden, predictions * scale + mean)
