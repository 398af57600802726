"""Forward passes that go on with the sequences of the pass before, as those of ``generate`` do."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from .._core.sampling import Label
from ..metrics.base import GeometryMetric
from ..metrics.batch import Batch
from .calls import Call, is_called_from
from .tokens import Tokens, among
from .vocabulary import Vocabulary


@dataclass
class Step:
    """A pass, which ends at position ``end`` of its sequences. ``finished`` are those that have had their end token.

    ``gathered`` holds, for each metric, the sequences' ids and how many rows of each it has had. Passes that
    continue one another share it.
    """

    ids: Tensor
    end: int
    is_generated: bool
    continues: bool = False
    finished: Tensor | None = None
    gathered: dict[str, tuple[list[Label], Tensor]] = field(default_factory=dict)

    def placed(self, key: str, metric: GeometryMetric, batch: Batch) -> Batch:
        """The batch, with its rows at the ends of the sequences that they continue."""
        if not self.continues:
            return batch
        if getattr(getattr(metric, "_template", metric), "level", None) != "token":
            raise ValueError(
                f"{key} takes whole sequences, but this forward pass only adds tokens to those of the last one, as in "
                "generate. Generate outside the probe, then call the model once on the result inside it"
            )
        if key not in self.gathered or len(self.gathered[key][0]) != len(batch.ids):
            return batch
        ids, counts = self.gathered[key]
        return replace(batch, ids=ids, positions=batch.positions + counts[batch.inputs[0].owners()])

    def note(self, key: str, ids: list[Label], lengths: list[int]) -> None:
        counts = torch.tensor(lengths, device="cpu")
        if key in self.gathered and self.gathered[key][0] == ids:
            counts = counts + self.gathered[key][1]
        self.gathered[key] = ids, counts


def _repeats(ids: Tensor, earlier: Tensor) -> bool:
    """Whether each row is one of the earlier rows with one more token. Beam search changes their order."""
    if ids.shape[1] != earlier.shape[1] + 1 or ids.device != earlier.device:
        return False
    return bool((ids[:, None, :-1] == earlier).all(2).any(1).all())


def follow(last: Step | None, call: Call, tokens: Tokens, vocabulary: Vocabulary, is_causal: bool) -> Step | None:
    """This pass as a step after ``last``. What is repeated, or follows an end, is taken out of ``tokens``."""
    if tokens.real is None or not is_causal:
        return None
    ids = torch.zeros_like(tokens.real, dtype=torch.long) if tokens.ids is None else tokens.ids.clone()
    is_generated = is_called_from("transformers.generation", "generate")
    step = Step(ids, call.past + ids.shape[1], is_generated)
    if last is None or len(ids) != len(last.ids):
        return step
    same_loop = is_generated and last.is_generated
    # The cache of a recurrent model has no length, and a first pass is known by its longer prompts.
    is_stateful = ids.shape[1] == 1 and call.arguments.get("cache_params", call.arguments.get("state")) is not None
    if call.past == last.end or (same_loop and (call.past or is_stateful)):
        new = torch.ones_like(tokens.real)
    elif not call.past and tokens.ids is not None and _repeats(ids, last.ids):
        if not same_loop:
            tokens.doubt = (
                "this forward pass repeats the last one with one more token, so the earlier tokens are measured twice"
            )
            return step
        new = (torch.arange(ids.shape[1], device=ids.device) == ids.shape[1] - 1).expand_as(ids)
    else:
        return step
    step.continues, step.gathered = True, last.gathered
    if same_loop:  # which fills a finished sequence with padding, and leaves it out of the mask
        finished = torch.zeros_like(new[:, 0]) if last.finished is None else last.finished
        new = new & ~finished[:, None]
        step.finished = finished | among(ids[:, -1], vocabulary.ends)
    tokens.real = tokens.real & new
    return step
