"""What lets tests written for CPU tensors run the Triton kernels: the GPU, or the interpreter."""

import dataclasses
import inspect
import os
import threading
import time
from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
import torch

from tsengine.backends import triton as kernels
from tsengine.backends.triton.samples import map_tensors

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

            results = getattr(self.backend, name)(*map_tensors(there, arguments))
            for whole, moved in storages.values():
                whole.copy_(moved)  # some arguments are filled
            return map_tensors(torch.Tensor.cpu, results) if storages else results

        return call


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
    truncate_as_tensor_cores(interpreter, builder)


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
        map_tensors(lambda tensor: storages.append(tensor.untyped_storage()), arguments)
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


def truncate_as_tensor_cores(interpreter, builder):
    """A tensor core adds 16 exact products to its accumulator. It aligns them to the largest and
    drops the bits beyond, then truncates the sum. This aligns to 24 bits, no more."""
    plain = builder.create_dot

    def toward_zero(values, largest):
        unit = np.exp2(np.frexp(largest)[1] - 24.0)
        return np.where(np.isfinite(largest), np.trunc(values / unit) * unit, values)

    def dot(a, b, total, precision, *others):
        if precision.name == "IEEE":
            return plain(a, b, total, precision, *others)
        for part in (a.data, b.data):
            assert not (part.view(np.uint32) & 0xFFFF)[np.abs(part) > 1e-37].any(), "no bfloat16"
        left, right, sums = (each.data.astype(np.float64) for each in (a, b, total))
        for first in range(0, len(right), 16):
            products = left.T[first : first + 16, :, None] * right[first : first + 16, None, :]
            terms = np.concatenate([products, sums[None]])
            sums = toward_zero(terms, np.abs(terms).max(0)).sum(0)
            sums = toward_zero(sums, sums).astype(np.float32)
        return interpreter.TensorHandle(sums, total.dtype.scalar)

    builder.create_dot = dot


@contextmanager
def programs_side_by_side(count):
    """Gives each interpreted program a thread, so that `count` can wait for each other."""
    from triton.runtime import interpreter

    from tsengine.backends.triton import hardware

    builder, own, run = (
        interpreter.interpreter_builder,
        threading.local(),
        interpreter.GridExecutor.__call__,
    )
    atomic = builder.create_atomic_rmw

    def launch(executor, *arguments):
        program, threads, errors = executor.fn, [], []

        def in_thread(index, given):
            own.index = index
            try:
                with np.errstate(all="ignore"):
                    program(**given)
            except BaseException as error:
                errors.append(error)

        def wait_at_atomics(*arguments):
            assert not errors, "another program failed"
            time.sleep(0.001)
            return atomic(*arguments)

        def start(**given):
            threads.append(threading.Thread(target=in_thread, args=(own.index, given), daemon=True))
            if len(threads) == builder.grid_dim[0]:
                for action in (threading.Thread.start, threading.Thread.join):
                    for thread in threads:
                        action(thread)
                assert not errors, errors

        start.__signature__, patch = inspect.signature(program), interpreter._patch_lang
        with (
            mock.patch.object(executor, "fn", start),
            mock.patch.object(builder, "create_atomic_rmw", wait_at_atomics),
            mock.patch.object(interpreter, "_patch_lang", side_effect=lambda _: patch(program)),
        ):
            run(executor, *arguments)

    index = property(lambda _: own.index, lambda _, value: setattr(own, "index", value))
    machine = hardware.INTERPRETER._replace(processors=count, largest_team=count)
    hardware.hardware_of.cache_clear()
    with (
        mock.patch.object(type(builder), "grid_idx", index, create=True),
        mock.patch.object(interpreter.GridExecutor, "__call__", launch),
        mock.patch.object(hardware, "INTERPRETER", machine),
    ):
        yield
    hardware.hardware_of.cache_clear()
