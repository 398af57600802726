"""Shortlists of nearest neighbours by FAISS."""

from collections.abc import Iterable

import torch
from torch import Tensor

from .._core.blocks import slices
from .._core.errors import import_extra
from .._core.memory import require
from .shortlists import Shortlist

_FAISS_GPU_MOST = 2048


class FaissShortlist(Shortlist):
    def __init__(self, points: Tensor, eligible: Tensor) -> None:
        self.faiss = import_extra("faiss", "faiss")
        super().__init__(points, eligible)
        require(4 * points.numel(), points.device, "FAISS's copy of the points", 'use backend="torch"')
        self.array = self.copied(lambda centred: centred).cpu().numpy()
        self.gpu = self.faiss.StandardGpuResources() if points.is_cuda and self.faiss.get_num_gpus() else None

    def query_blocks(self, count: int, size: int) -> Iterable[slice]:
        return slices(count, max(size, self.points.shape[1] // 8), device=self.points.device)

    def search(self, queries: Tensor, size: int) -> tuple[Tensor, Tensor]:
        array = queries.contiguous().cpu().numpy()
        if self.gpu is not None and size <= _FAISS_GPU_MOST:
            squared, columns = self.faiss.knn_gpu(self.gpu, array, self.array, size, device=queries.device.index)
        else:
            squared, columns = self.faiss.knn(array, self.array, size)
        return torch.from_numpy(squared[:, -1]).to(queries.device), torch.from_numpy(columns).to(queries.device)
