"""A stand-in for an accelerator: a device of its own name, whose tensors each hold a CPU tensor that does the work.

It refuses what CUDA refuses, and counts what a GPU would be asked to do. It is not a GPU: it shows nothing of a
GPU's speed, rounding, kernels or NCCL.

    device = stand_in.device()  # skips the test where there can be none
    with stand_in.counting() as counts:
        F.twonn(points.to(device))
    assert len(counts.waits) <= 30, counts
"""

import math
import os
import sys
import unittest
import weakref
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial

import torch
from torch import Tensor
from torch.utils import backend_registration

NAME = "standin"
aten = torch.ops.aten

# Each product's name, and the place of its left factor among the arguments.
PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "vdot": 0, "addmm": 1, "baddbmm": 1, "addbmm": 1, "addmv": 1}
FACTORIZATIONS = {
    *("_linalg_eigh", "_linalg_svd", "linalg_eig", "linalg_qr", "geqrf", "linalg_cholesky_ex", "linalg_lu_factor_ex"),
    *("linalg_inv_ex", "_linalg_solve_ex", "linalg_lstsq", "linalg_pinv", "_linalg_det", "_linalg_slogdet"),
    *("linalg_lu", "cholesky", "cholesky_solve", "cholesky_inverse", "linalg_solve_triangular", "linalg_matrix_exp"),
}
# On CUDA these read a value, a size or an error code back before they return.
WAITING = {
    *("_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_eig", "linalg_lstsq", "linalg_pinv"),
    *("cholesky", "cholesky_solve", "cholesky_inverse", "linalg_matrix_exp"),
}
INDEXING = {"index", "index_put", "_index_put_impl"}
NO_KERNEL = {"empty", "empty_strided", "empty_like", "new_empty", "new_empty_strided", "_unsafe_view", "resize"}
AUTOCAST = ("mm", "bmm", "mv", "addmm", "baddbmm", "addbmm", "addmv", "matmul", "linear")


@dataclass
class Counts:
    """What the device was asked to do. A place is text such as ``"twonn.py:31 nonzero"``."""

    launches: int = 0
    products: Counter = field(default_factory=Counter)  # multiplications in matrix products, by dtype
    product_places: Counter = field(default_factory=Counter)  # the same by (dtype, place)
    factorizations: Counter = field(default_factory=Counter)  # m n min(m, n) for each m x n matrix, by dtype
    waits: list = field(default_factory=list)  # the place of each wait for a result from the device
    uploads: list = field(default_factory=list)  # each copy to it without non_blocking, at which CUDA waits too

    @property
    def float64_share(self):
        """Of the work in matrix products."""
        return self.products[torch.float64] / max(1, self.products.total())

    def __repr__(self):
        lines = [
            f"{self.launches} launches, {len(self.waits)} waits, {len(self.uploads)} blocking uploads",
            f"products {dict(self.products)}, factorizations {dict(self.factorizations)}",
            *(f"{count:5} waits at {place}" for place, count in Counter(self.waits).most_common()),
            *(f"{count:5} uploads at {place}" for place, count in Counter(self.uploads).most_common()),
        ]
        return "\n".join(lines)


@dataclass
class Memory:
    """The bytes of the tensors that were made on the device since ``memory`` was entered, and are alive."""

    size: float
    used: int = 0
    peak: int = 0
    refusals: int = 0
    queries: int = 0
    _held: set = field(default_factory=set, repr=False)

    def take(self, storage):
        key, count = id(storage), storage.nbytes()
        if key in self._held:
            return
        if self.used + count > self.size:
            self.refusals += 1
            raise torch.OutOfMemoryError(f"{NAME} out of memory. Tried to allocate {count} bytes at {_place('')}")
        self._held.add(key)
        self.used += count
        self.peak = max(self.peak, self.used)
        weakref.finalize(storage, self._give_back, key, count)

    def _give_back(self, key, count):
        self._held.discard(key)
        self.used -= count

    def info(self, device=None):
        self.queries += 1
        return self.size - self.used, self.size


class _State:
    counts = ()
    memory = None
    has_float64 = True
    is_announced = False


@contextmanager
def _setting(name, value):
    before = getattr(_State, name)
    setattr(_State, name, value)
    try:
        yield
    finally:
        setattr(_State, name, before)


@contextmanager
def counting():
    counts = Counts()
    with _setting("counts", (*_State.counts, counts)):
        yield counts


def without_float64():
    """As on Apple's MPS, whatever takes or gives float64 on the device raises TypeError."""
    return _setting("has_float64", False)


def announced():
    """Let ``torch.accelerator`` offer the device. Outside this block, only code that is given the device uses it."""
    return _setting("is_announced", True)


@contextmanager
def memory(size=math.inf, *, reported=False):
    """New tensors past ``size`` bytes raise ``torch.OutOfMemoryError``. Only if ``reported`` can that be foreseen."""
    account = Memory(size)
    if reported:
        _Module.mem_get_info = account.info
    try:
        with _setting("memory", account):
            yield account
    finally:
        if reported:
            del _Module.mem_get_info


def why_absent():
    """The reason that this process can have no stand-in, or None."""
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        return f"torch {torch.__version__} lacks the experimental hook for a device written in Python"
    if any(getattr(torch, kind).is_available() for kind in ("cuda", "mps", "xpu")):
        return "torch takes one kind of accelerator in a process, and this machine has a real one"
    return None


def device():
    if reason := why_absent():
        raise unittest.SkipTest(f"no stand-in device: {reason}")  # pytest takes this as a skip
    _register()
    # The setting is the calling thread's. It moves no CPU work, and without it the process aborts at exit.
    torch.autograd.set_multithreading_enabled(False)
    return torch.device(NAME, 0)


class StandInTensor(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        self = Tensor._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=torch.device(NAME, 0)
        )
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        if _is_composite(operation):  # these come whole in inference mode
            return operation._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **(kwargs or {}))
        return _run(operation, *args, **(kwargs or {}))

    # With these two, Module.to keeps each parameter's identity, and so tied weights.
    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(parts, context, size, stride):
        return StandInTensor(parts["inner"])

    def __repr__(self):
        return f"{NAME}({self.inner!r})"

    def __deepcopy__(self, memo):
        if not self.is_leaf:
            return super().__deepcopy__(memo)  # which raises torch's own error
        copied = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copied).update({name: value for name, value in vars(self).items() if name != "inner"})
        return copied

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def data_ptr(self):
        return self.inner.data_ptr()

    def untyped_storage(self):
        return self.inner.untyped_storage()

    @property
    def data(self):
        return Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        Tensor.data.__set__(self, other)
        self.inner = other.inner


@cache
def _is_composite(operation):
    return torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), "CompositeImplicitAutograd")


@cache
def _facts(operation):
    """Its name without the underscore of work in place, and the places and names of the arguments that it writes."""
    arguments = enumerate(operation._schema.arguments)
    written = [(i, argument.name) for i, argument in arguments if argument.alias_info and argument.alias_info.is_write]
    return operation.overloadpacket.__name__.removesuffix("_"), written


def _map(change, value):
    if isinstance(value, Tensor):
        return change(value)
    return type(value)(_map(change, item) for item in value) if type(value) in (list, tuple) else value


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _is_here(x):
    return isinstance(x, StandInTensor)


def _unwrap(x):
    return x.inner if _is_here(x) else x


def _run(operation, *args, **kwargs):
    name, places = _facts(operation)
    given = list(_tensors([*args, *kwargs.values()]))
    written = list(_tensors(args[i] if i < len(args) else kwargs.get(key) for i, key in places))
    _refuse_mixed_devices(name, args, kwargs, given, written)
    target = kwargs.get("device")
    leaves = target is not None and target.type != NAME
    inner_kwargs = {key: _map(_unwrap, value) for key, value in kwargs.items()}
    if target is not None and not leaves:
        inner_kwargs["device"] = torch.device("cpu")
    result = operation(*_map(_unwrap, args), **inner_kwargs)
    made = list(_tensors([result]))
    if not _State.has_float64:
        _refuse_float64(name, given, made)
    if _State.memory and not leaves:
        old = {id(_unwrap(x).untyped_storage()) for x in given}
        for storage in (x.untyped_storage() for x in made):
            if id(storage) not in old:
                _State.memory.take(storage)
    if _State.counts and not operation.is_view:
        _count(name, args, kwargs, made, leaves)
    if leaves:
        return result
    if operation.is_view:  # a view is an inference tensor only if its base is
        with torch.inference_mode(args[0].is_inference()):
            return _map(StandInTensor, result)
    for x in filter(_is_here, written):
        if (x.shape, x.stride(), x.storage_offset()) != (x.inner.shape, x.inner.stride(), x.inner.storage_offset()):
            with torch.inference_mode(x.is_inference()):
                x.data = StandInTensor(x.inner)
    same = {id(_unwrap(x)): x for x in written}
    return _map(lambda x: same[id(x)] if id(x) in same else StandInTensor(x), result)


def _refuse_mixed_devices(name, args, kwargs, given, written):
    if any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values())):
        raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
    if name == "copy":
        return
    if name in INDEXING:  # indices may come from the CPU
        if not _is_here(args[0]):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        given = args[2:3]
    if any(not _is_here(x) for x in written) or any(not _is_here(x) and x.ndim for x in given):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {NAME}:0 and cpu in {name}")


def _refuse_float64(name, given, made):
    if name in ("copy", "_to_copy"):  # float64 may be cast down on its way in, but nothing cast up on its way out
        given = []
    if any(x.dtype == torch.float64 for x in (*given, *made)):
        raise TypeError(f"Cannot convert a {NAME} Tensor to float64 dtype, as the device doesn't support float64")


def _place(name):
    frame, skipped = sys._getframe(), (os.path.dirname(torch.__file__) + os.sep, __file__)
    while frame.f_back and frame.f_code.co_filename.startswith(skipped):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno} {name}".strip()


def _waits(name, args, kwargs, leaves):
    if name in INDEXING:
        masks = [index for index in args[1] if _is_here(index) and index.dtype == torch.bool]
        fills = name != "index" and len(args[1]) == 1 and args[2].numel() == 1  # torch turns this into masked_fill
        return bool(masks) and not fills
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    if name == "segment_reduce":
        return not kwargs.get("unsafe")
    if name == "histc":
        return len(args) < 3
    return name in WAITING or (name == "_to_copy" and leaves) or (name == "copy" and not _is_here(args[0]))


def _uploads(name, args):
    if name in INDEXING:
        return any(index is not None and not _is_here(index) and index.ndim for index in args[1])
    return name == "copy" and not _is_here(args[1]) and args[1].numel() > 0 and not any(args[2:])


def _multiplications(name, args, made):
    if name in PRODUCTS:
        left, right = args[PRODUCTS[name] : PRODUCTS[name] + 2]
        return left.numel() * (right.shape[-1] if right.ndim > 1 else 1)
    if name in ("_cdist_forward", "_euclidean_dist"):
        return made[0].numel() * args[0].shape[-1]
    return made[0].numel() * args[1][0].numel() if name == "convolution" else 0


def _count(name, args, kwargs, made, leaves):
    place, work = _place(name), _multiplications(name, args, made)
    for counts in _State.counts:
        counts.launches += name not in NO_KERNEL and any(x.numel() for x in made)
        if work:
            counts.products[args[0].dtype] += work
            counts.product_places[args[0].dtype, place] += work
        if name in FACTORIZATIONS:
            counts.factorizations[args[0].dtype] += args[0].numel() * min(args[0].shape[-2:])
        if _waits(name, args, kwargs, leaves):
            counts.waits.append(place)
        if _uploads(name, args):
            counts.uploads.append(place)


def _copy_from(source, target, non_blocking=False):
    return _run(aten.copy_.default, target, source, non_blocking)


def _autocast(operation, *args, **kwargs):
    dtype = torch.get_autocast_dtype(NAME)
    with torch.autocast(NAME, enabled=False):
        return operation(*_map(lambda x: x.to(dtype) if x.dtype == torch.float32 else x, args), **kwargs)


class _Module:
    """What torch finds as ``torch.standin``. Random numbers come from the CPU's generator."""

    Stream = torch.Stream

    def is_available():
        return _State.is_announced

    def device_count():
        return int(_State.is_announced)

    def current_device():
        return 0

    def is_initialized():
        return True

    def _is_in_bad_fork():
        return False

    def manual_seed_all(seed):
        pass

    def get_rng_state(device=None):
        return torch.get_rng_state()

    def set_rng_state(state, device=None):
        torch.set_rng_state(state)

    def get_amp_supported_dtype():
        return [torch.bfloat16, torch.float16]

    @contextmanager
    def device(device):
        yield


@cache
def _register():
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Module)
    kernels, everything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    factories = [aten.empty.memory_format, aten.empty_strided.default, aten.tril_indices.default]
    factories += [aten.triu_indices.default, aten._efficientzerotensor.default]
    for factory in factories:
        kernels.impl(factory, partial(_run, factory), "PrivateUse1")
    kernels.impl("_copy_from", _copy_from, "PrivateUse1")
    for name in AUTOCAST:
        kernels.impl(name, partial(_autocast, getattr(aten, name).default), "AutocastPrivateUse1")
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    return kernels, everything  # the cache keeps them alive, and with them the kernels
