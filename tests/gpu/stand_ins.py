"""What lets tests written for CPU tensors run the Triton kernels: the GPU, or the interpreter."""

import copy
import dataclasses
import os
from functools import cache

import numpy as np
import torch

from tsengine.backends import triton as kernels
from tsengine.backends.base import Batch, GatherCall, RolloutCall
from tsengine.backends.training import TrainCall

INTERPRETED = not torch.cuda.is_available()


def install():
    """Call it before anything imports Triton."""
    load = kernels.load
    if INTERPRETED:
        os.environ["TRITON_INTERPRET"] = "1"
        kernels.load = lambda passes: prepare_interpreter() or load(passes)
    else:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # torch's deterministic mode asks for it
        kernels.takes = lambda tensor: tensor.is_cpu or tensor.is_cuda
        kernels.load = cache(lambda passes: OnGpu(load(passes)))


class OnGpu:
    """Takes a call's CPU tensors to the GPU, with their strides, and brings the results back."""

    def __init__(self, backend):
        self.backend = backend

    def __getattr__(self, name):
        def call(*arguments):
            storages = {}

            def there(tensor):
                if not tensor.is_cpu:
                    return tensor
                whole = tensor.new_empty(0).set_(tensor.untyped_storage())
                _, moved = storages.setdefault(
                    (whole.data_ptr(), whole.dtype), (whole, whole.cuda())
                )
                return moved.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

            results = getattr(self.backend, name)(*each_tensor(there, arguments))
            for whole, moved in storages.values():
                whole.copy_(moved)  # some arguments are filled
            return each_tensor(torch.Tensor.cpu, results) if storages else results

        return call


def each_tensor(change, value):
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), (each_tensor(change, part) for part in value))
    if isinstance(value, Batch | GatherCall | RolloutCall | TrainCall):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            setattr(value, field.name, each_tensor(change, getattr(value, field.name)))
    return value


@cache
def prepare_interpreter():
    """Skips work that has no effect, and raises on an access that would fault on a GPU."""
    from triton.runtime import interpreter

    builder = interpreter.interpreter_builder
    # It computes each sum again to see if it overflows, but asserts nothing outside debug mode.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    # It patches `triton.language.core` for good, yet again at each call of `tl.sum` and the like.
    interpreter._patch_lang(interpreter.tl.sum.fn)
    interpreter.InterpretedFunction.__call__ = lambda self, *args, **kwargs: self.rewrite()(
        *args, **kwargs
    )
    interpreter._get_np_dtype = memoised_by_name(interpreter._get_np_dtype)
    share_types(interpreter.tl)
    guard_memory(interpreter, builder)


def memoised_by_name(function):
    known = {}

    def call(kind):
        if (name := kind.scalar.name) not in known:
            known[name] = function(kind)
        return known[name]

    return call


def share_types(tl):
    """Most of its time would go into building the same few types and shapes anew."""
    types, shapes = {}, {}
    build_type, build_tensor = tl.block_type.__init__, tl.tensor.__init__

    def block_type(self, element, shape):
        if (known := types.get(key := (element.name, *map(int, shape)))) is None:
            build_type(self, element, shape)
            known = types[key] = vars(self)
        self.__dict__ = known

    def tensor(self, handle, type):
        if (known := shapes.get(type.name)) is None:
            build_tensor(self, handle, type)
            known = shapes[type.name] = vars(self) | {"handle": None}
        self.__dict__ = known | {"handle": handle}

    tl.block_type.__init__, tl.tensor.__init__ = block_type, tensor


def guard_memory(interpreter, builder):
    """Each load and store must lie within one tensor that the kernel was given."""
    storages, run = [], interpreter.GridExecutor.__call__

    def launch(executor, *arguments):
        storages.clear()
        each_tensor(lambda tensor: storages.append(tensor.untyped_storage()), arguments)
        storages[:] = [(s.data_ptr(), s.data_ptr() + s.nbytes()) for s in storages]
        run(executor, *arguments)

    def guarded(access, mask_at):
        def call(pointers, *others, **options):
            used = pointers.data[
                np.broadcast_to(others[mask_at].data.astype(bool), pointers.data.shape)
            ]
            if used.size:
                low, high = int(used.min()), int(used.max())
                assert any(first <= low and high < end for first, end in storages), "out of bounds"
            return access(pointers, *others, **options)

        return call

    interpreter.GridExecutor.__call__ = launch
    builder.create_masked_load = guarded(builder.create_masked_load, 0)
    builder.create_masked_store = guarded(builder.create_masked_store, 1)
