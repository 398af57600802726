"""Shortlists of nearest neighbours by FAISS, which reads CUDA tensors where they lie.

It is given their addresses. Its own wrapper for tensors, ``faiss.contrib.torch_utils``, would change FAISS's classes
for the whole process.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._core.blocks import slices
from .._core.errors import import_extra
from .._core.memory import require
from .shortlists import Shortlist

# The longest list that FAISS finds on a GPU. Longer ones are found on the CPU.
_FAISS_GPU_MOST = 2048


def _cuda_stream(device: torch.device) -> int | None:
    """The address of the stream in which torch queues its work. FAISS knows no other kind of device."""
    return torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None


class FaissShortlist(Shortlist):
    def __init__(self, points: Tensor, eligible: Tensor) -> None:
        self.faiss = import_extra("faiss", "faiss")
        super().__init__(points, eligible)
        require(4 * points.numel(), points.device, "FAISS's copy of the points", 'use backend="torch"')
        self.base = self.copied(lambda centred: centred)

    @cached_property
    def _base_on_host(self) -> Any:
        return self.base.cpu().numpy()

    @cached_property
    def _resources(self) -> Any:
        resources = self.faiss.StandardGpuResources()
        resources.setPinnedMemory(0)  # which serves copies from the host
        return resources

    def query_blocks(self, count: int, size: int) -> Iterable[slice]:
        return slices(count, max(size, self.points.shape[1] // 8), device=self.points.device)

    def search(self, queries: Tensor, size: int) -> tuple[Tensor, Tensor]:
        queries, stream = queries.contiguous(), _cuda_stream(queries.device)
        if stream is not None and size <= _FAISS_GPU_MOST and self.faiss.get_num_gpus():
            squared, columns = self._search_on_gpu(queries, size, stream)
        else:
            squared, columns = map(torch.from_numpy, self.faiss.knn(queries.cpu().numpy(), self._base_on_host, size))
        return squared[:, -1].to(queries.device), columns.to(queries.device)

    def _search_on_gpu(self, queries: Tensor, size: int, stream: int) -> tuple[Tensor, Tensor]:
        faiss, job = self.faiss, self.faiss.GpuDistanceParams()
        squared, columns = queries.new_empty(len(queries), size), self.eligible.new_empty(len(queries), size)
        job.metric, job.k, job.dims, job.device = faiss.METRIC_L2, size, queries.shape[1], queries.device.index
        job.vectors, job.numVectors = faiss.cast_integer_to_float_ptr(self.base.data_ptr()), len(self.base)
        job.queries, job.numQueries = faiss.cast_integer_to_float_ptr(queries.data_ptr()), len(queries)
        job.vectorType = job.queryType = faiss.DistanceDataType_F32
        job.vectorsRowMajor = job.queriesRowMajor = True
        job.outDistances = faiss.cast_integer_to_float_ptr(squared.data_ptr())
        job.outIndices = faiss.cast_integer_to_idx_t_ptr(columns.data_ptr())
        job.outIndicesType, job.use_cuvs = faiss.IndicesDataType_I64, False
        # In torch's own stream, the search follows the work that makes its input, and the host need not wait.
        self._resources.setDefaultStream(queries.device.index, faiss.cast_integer_to_cudastream_t(stream))
        faiss.bfKnn(self._resources, job)
        return squared, columns
