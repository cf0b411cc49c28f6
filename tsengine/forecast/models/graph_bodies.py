"""The architectures of `tsengine.models` as layers, up to their head.

Where a module adds up several linear heads, its body joins what they read, so that one dense layer
is their sum.
"""

from tsengine.layers import (
    Activate,
    Add,
    AvgPool,
    Concatenate,
    Conv1d,
    Dense,
    Flatten,
    Last,
    Layer,
    Pad,
    Slice,
    Subtract,
)


def dlinear(kernel: int = 25) -> list[Layer]:
    return [
        Pad(kernel // 2, (kernel - 1) // 2, "edge"),
        AvgPool(kernel, stride=1, name="trend"),
        Subtract(inputs=["input", "trend"]),
        Concatenate("time", inputs=["trend", -1]),
        Flatten(),
    ]


def tcn(window: int, channels: int, filters: int, kernel: int = 3) -> list[Layer]:
    """With the fewest blocks whose receptive field covers the window."""
    body: list[Layer] = []
    x, dilation, receptive_field = "input", 1, 1
    while not body or receptive_field < window:
        conv = Conv1d(filters, kernel, "relu", "causal", dilation=dilation)
        body += [conv, conv]
        if channels == filters:
            body.append(Add(inputs=[-1, x]))
        else:
            body += [Conv1d(filters, 1, inputs=x), Add(inputs=[-2, -1])]
        x, channels = f"dilation {dilation}", filters
        body.append(Activate("relu", name=x))
        receptive_field += 2 * (kernel - 1) * dilation
        dilation *= 2
    return [*body, Last()]


def nbeats(window: int, inputs: int, units: int, depth: int, blocks: int = 3) -> list[Layer]:
    """Every block also reads the `inputs` channels, which no backcast changes."""
    body: list[Layer] = [Slice(1, axis="width"), Flatten(name="inputs")] if inputs else []
    body += [Slice(0, 1, axis="width", inputs="input"), Flatten(name="residual 0")]
    for n in range(blocks):
        if n:
            body.append(Dense(window))
            body.append(Subtract(inputs=[f"residual {n - 1}", -1], name=f"residual {n}"))
        if inputs:
            body.append(Concatenate(inputs=[-1, "inputs"]))
        body += [*[Dense(units, "relu")] * (depth - 1), Dense(units, "relu", name=f"block {n}")]
    return [*body, Concatenate(inputs=[f"block {n}" for n in range(blocks)])]
