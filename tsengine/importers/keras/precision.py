"""Turns off TF32 in Keras's other backends. `global_state.full_precision` does so in torch."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import keras


@contextmanager
def backend_without_tf32() -> Iterator[None]:
    """JAX and TensorFlow use TF32 on a GPU by default, which is too coarse to verify an import."""
    backend = keras.backend.backend()
    with ExitStack() as on_exit:
        if backend == "jax":
            on_exit.enter_context(sys.modules["jax"].default_matmul_precision("highest"))
        elif backend == "tensorflow":
            config = sys.modules["tensorflow"].config.experimental
            enable = config.enable_tensor_float_32_execution
            on_exit.callback(enable, config.tensor_float_32_execution_enabled())
            enable(False)
        yield
