"""Warps: monotone paths through the products ``G[i, j]`` of two curves' steps, by dynamic programming.

Node ``(i, j)`` of a table holds the best gain of the paths that have used ``i`` steps of one curve and ``j`` of the
other. A row of nodes follows from the rows above it by a few shifted maxima, and a running maximum for the skips along
it. All functions take a batch of ``P`` pairs, ``products`` ``(P, N, M)``, of which each pair owns the top left corner
that ``lengths`` ``(2, P)`` gives. A warp is a matrix ``W`` of that shape too, such that its gain is ``(W * G).sum()``.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from math import gcd, inf
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


def even_warp(lengths: Tensor, height: int, width: int) -> Tensor:
    """The warps, in float64, that match all ``a`` steps of one curve evenly with all ``b`` steps of the other.

    Step ``i`` covers ``[i / a, (i + 1) / a]``, and a piece of length ``w`` in two steps has the weight ``w sqrt(ab)``.
    """
    a, b = lengths[:, :, None, None]
    i, j = torch.arange(height, device=a.device)[:, None], torch.arange(width, device=a.device)
    overlap = torch.minimum((i + 1) * b, (j + 1) * a).minimum(a * b) - torch.maximum(i * b, j * a)
    return overlap.clamp(min=0) / (a * b).double().sqrt()


class _Move(NamedTuple):
    """A match of ``a`` steps with ``b``. Each piece is a weight on the product so many rows up and columns left."""

    a: int
    b: int
    pieces: list[tuple[int, int, float]]


@cache
def _moves(stretch: int) -> list[_Move]:
    """The plain match of one step with one comes first."""
    moves = []
    for a, b in product(range(1, stretch + 1), repeat=2):
        if gcd(a, b) == 1:
            warp = even_warp(torch.tensor([[a], [b]], device="cpu"), a, b)[0].flip(0, 1)
            moves.append(_Move(a, b, [(up, left, float(warp[up, left])) for up, left in warp.nonzero().tolist()]))
    return moves


def _shifted_products(products: Tensor, stretch: int) -> list[tuple[Tensor, ...]]:
    """``[left][i]`` is the row ``i`` ``(P, M)``, moved so that each place has the product ``left`` columns before."""
    padded = pad(products, (stretch - 1, 0)) if stretch > 1 else products
    return [padded.narrow(2, stretch - 1 - left, products.shape[2]).unbind(1) for left in range(stretch)]


def _arrival(move: _Move, start: Tensor, products: Sequence[Sequence[Tensor]], i: int) -> Tensor:
    """The gain with which ``move`` reaches each node that follows row ``i`` of the products, from its ``start``."""
    (up, left, weight), *others = move.pieces
    gain = start.add(products[left][i - up], alpha=weight)
    for up, left, weight in others:
        gain.add_(products[left][i - up], alpha=weight)
    return gain


class Table:
    """The best gain at every node. It has no gradient.

    Args:
        head_start: ``(P, M + 1)``, rising from 0: what a path has gained by starting at each point of the second curve.
    """

    def __init__(self, products: Tensor, stretch: int, head_start: Tensor | None = None) -> None:
        self.products, self.stretch = products.detach(), stretch
        count, height, width = products.shape
        # A margin above and to the left lets any move be tried at any node.
        self._padded = self.products.new_empty(stretch + height + 1, count, stretch + width + 1)
        self._padded[:stretch] = -inf
        self._padded[:, :, :stretch] = -inf
        self._nodes = self._padded[stretch:, :, stretch:]
        self._nodes[:, :, 0] = 0
        self._nodes[0] = 0 if head_start is None else head_start
        self._fill()

    def _fill(self) -> None:
        stretch, width = self.stretch, self.products.shape[2]
        products, (plain, *stretched) = _shifted_products(self.products, stretch), _moves(stretch)
        nodes = [self._padded[stretch:].narrow(2, stretch + 1 - left, width).unbind() for left in range(stretch + 1)]
        # No node is negative, and such floats are in the order of their bits. cummax is faster on integers.
        bits = torch.int64 if self.products.dtype == torch.float64 else torch.int32
        best = self.products.new_empty(len(self.products), width)
        best_bits, unused = best.view(bits), torch.empty_like(best, dtype=torch.long)
        for i, row in enumerate(self._nodes[1:, :, 1:].view(bits).unbind()):
            torch.maximum(_arrival(plain, nodes[1][i], products, i), nodes[0][i], out=best)
            for move in stretched:
                if move.a <= i + 1:
                    torch.maximum(_arrival(move, nodes[move.b][i + 1 - move.a], products, i), best, out=best)
            torch.cummax(best_bits, 1, out=(row, unused))

    def row(self, i: Tensor) -> Tensor:
        """``(P, M + 1)``: the nodes of each pair's row ``i``."""
        return self._nodes[i, torch.arange(len(i), device=i.device)]

    def gains(self, lengths: Tensor) -> Tensor:
        return self.row(lengths[0]).gather(1, lengths[1, :, None])[:, 0]

    def best_warp(self, lengths: Tensor) -> Tensor:
        """Walk back from the end, each time by the move that gave the node its gain. A plain match wins ties."""
        (count, height, width), stretch = self.products.shape, self.stretch
        moves = [*_moves(stretch), _Move(1, 0, []), _Move(0, 1, [])]
        weights = self.products.new_zeros(len(moves), stretch, stretch, device="cpu")
        for number, move in enumerate(moves):
            for up, left, weight in move.pieces:
                weights[number, up, left] = weight
        weights = weights.flatten(1).to(lengths.device)
        # With the products laid out as the nodes are, one number is a place in both.
        products = pad(self.products.transpose(0, 1), (stretch + 1, 0, 0, 0, stretch + 1, 0)).contiguous()
        down = products.stride(0)
        back = lengths.new_tensor([move.a * down + move.b for move in moves])
        square = lengths.new_tensor([up * down + left for up, left in product(range(stretch), repeat=2)])
        origin = (stretch * (down + 1) + torch.arange(count, device=lengths.device) * products.stride(1))[:, None]
        place = origin + (lengths[0] * down + lengths[1])[:, None]
        visited, chosen, by_move = [], [], weights.T
        for turn in range(height + width):
            if turn % 32 == 31 and place.equal(origin):
                break
            options = torch.addmm(self._padded.take(place - back), products.take(place - square), by_move)
            visited.append(place)
            chosen.append(options.argmax(1, keepdim=True))
            place = torch.maximum(place - back.take(chosen[-1]), origin)  # a finished path waits there
        warp = products.zero_()
        warp.view(-1).index_add_(0, (torch.cat(visited) - square).flatten(), weights[torch.cat(chosen)].flatten())
        return warp[stretch + 1 :, :, stretch + 1 :].transpose(0, 1)


def log_sum_of_paths(products: Tensor, lengths: Tensor, stretch: int) -> Tensor:
    """``log Σ exp(gain)`` over all paths, ``(P,)``, with its gradient: the table with each maximum softened."""
    count, height, width = products.shape
    shifted, last_column = _shifted_products(products, stretch), []
    rows = [pad(products.new_zeros(count, width + 1), (stretch, 0), value=-inf)]
    for i in range(height):
        matches = [
            _arrival(move, rows[-move.a].narrow(1, stretch + 1 - move.b, width), shifted, i)
            for move in _moves(stretch)
            if move.a <= i + 1
        ]
        entries = torch.stack([*matches, rows[-1][:, stretch + 1 :]]).logsumexp(0)
        row = pad(entries, (1, 0)).logcumsumexp(1)
        last_column.append(row.gather(1, lengths[1, :, None]))
        rows = [*rows[-stretch:], pad(row, (stretch, 0), value=-inf)]
    return torch.cat(last_column, 1).gather(1, lengths[0, :, None] - 1)[:, 0]
