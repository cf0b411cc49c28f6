"""Which chains run in one launch."""

from functools import lru_cache

from tsengine.layers import Chain, Dense, Flatten

# A step of a layer's output, for 32 sequences, must fit the registers of one program.
MAX_WIDTH = 256
MAX_UNITS = 128  # a cell holds its state and all its gates at once
MAX_LAYERS = 16  # each is compiled in line


@lru_cache(maxsize=256)
def why_not_one_launch(chain: Chain) -> str | None:
    """None for a chain within the envelope, or else the limit that it passes."""
    stages = chain.stages
    if len(stages) > MAX_LAYERS:
        return f"it has {len(stages)} layers, and a kernel holds {MAX_LAYERS}"
    if chain.input.width > MAX_WIDTH:
        return f"it reads {chain.input.width} channels, and a kernel holds {MAX_WIDTH}"
    for stage, following in zip(stages, [*stages[1:], None], strict=True):
        layer, width = stage.layer, stage.output.width
        if isinstance(layer, Flatten) and following and isinstance(following.layer, Dense):
            continue  # a product reads its input a few rows at a time
        if width > (most := MAX_UNITS if layer.state_size else MAX_WIDTH):
            return f"{layer} is {width} wide, and a kernel holds {most}"
    return None


def describe_launches(chain: Chain) -> str:
    """How the GPU runs a pass or a rollout of `chain`, in words."""
    if (reason := why_not_one_launch(chain)) is None:
        return "one Triton launch"
    return (
        "step by step, with a Triton launch for each convolution or recurrent layer that fits "
        f"and torch's kernels for the rest, because {reason}"
    )
