"""FAISS's GPU search, against a mock of its GPU classes over the real CPU library. This is not a GPU."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import stand_in
import torch
from data import manifold

import torchshape.functional as F
from torchshape._core.blocks import slices
from torchshape._points import faiss_shortlist

faiss = pytest.importorskip("faiss")
STREAM = 7


class Resources:
    def __init__(self):
        self.streams = {}

    def setPinnedMemory(self, size):
        assert not self.streams

    def setDefaultStream(self, device, stream):
        self.streams[device] = stream


class GpuDistanceParams:
    """The fields of FAISS's structure. Setting another one is an error."""

    __slots__ = (
        *("device", "dims", "k", "metric", "outDistances", "outIndices", "outIndicesType", "use_cuvs"),
        *("numQueries", "numVectors", "queries", "queriesRowMajor", "queryType"),
        *("vectorType", "vectors", "vectorsRowMajor"),
    )


def array_at(pointer, kind, *shape):
    return np.ctypeslib.as_array(ctypes.cast(int(pointer), ctypes.POINTER(kind)), shape)


@pytest.fixture
def searches(monkeypatch):
    """Lets FAISS take the stand-in for a CUDA device, and lists what it is asked there."""
    asked = []

    def search(resources, job):
        assert resources.streams[job.device] == ("stream", STREAM) and job.k <= 2048 and job.metric == faiss.METRIC_L2
        assert (job.vectorType, job.queryType, job.outIndicesType) == ("float32", "float32", "int64")
        assert job.vectorsRowMajor and job.queriesRowMajor
        queries = array_at(job.queries, ctypes.c_float, job.numQueries, job.dims)
        squared, columns = faiss.knn(queries, array_at(job.vectors, ctypes.c_float, job.numVectors, job.dims), job.k)
        array_at(job.outDistances, ctypes.c_float, *squared.shape)[:] = squared
        array_at(job.outIndices, ctypes.c_int64, *columns.shape)[:] = columns
        asked.append((id(resources), int(job.vectors)))

    gpu = {
        **{"StandardGpuResources": Resources, "GpuDistanceParams": GpuDistanceParams, "bfKnn": search},
        **{"DistanceDataType_F32": "float32", "IndicesDataType_I64": "int64", "get_num_gpus": lambda: 1},
        "cast_integer_to_cudastream_t": lambda address: ("stream", address),
    }
    monkeypatch.setattr(faiss_shortlist, "import_extra", lambda *_: SimpleNamespace(**vars(faiss) | gpu))
    monkeypatch.setattr(faiss_shortlist, "_cuda_stream", lambda device: STREAM)
    monkeypatch.setattr(faiss_shortlist, "slices", lambda count, cost, device: slices(count, 2**20, device=device))
    return asked


def test_all_blocks_of_queries_read_one_copy_on_the_device(searches):
    points = manifold(500, 5, 24) + 100
    with stand_in.counting() as counts:
        found = F.knn(points.to(stand_in.device()), 4, backend="faiss")
    assert torch.equal(found.indices.cpu(), F.knn(points, 4).indices)
    assert len(searches) > 1 and len(set(searches)) == 1
    assert not [place for place in counts.waits + counts.uploads if place.startswith("faiss_shortlist")]
    assert "faiss.contrib.torch_utils" not in sys.modules


@pytest.mark.parametrize("reason", ["the lists are too long", "the device is not CUDA's"])
def test_otherwise_the_points_go_to_the_host_once(reason, searches, monkeypatch):
    points, bases, knn = manifold(500, 5, 24), [], faiss.knn
    monkeypatch.setattr(faiss, "knn", lambda queries, base, size: bases.append(base) or knn(queries, base, size))
    if reason == "the lists are too long":
        monkeypatch.setattr(faiss_shortlist, "_FAISS_GPU_MOST", 4)
    else:
        monkeypatch.setattr(faiss_shortlist, "_cuda_stream", lambda device: None)
    found = F.knn(points.to(stand_in.device()), 4, backend="faiss")
    assert torch.equal(found.indices.cpu(), F.knn(points, 4).indices)
    assert not searches and len(bases) > 1 and all(base is bases[0] for base in bases)
