"""Forecasters that are graphs, as lists of layers."""

from tsengine import layers


def tcn(filters, blocks, kernel=3, outputs=1):
    """Two convolutions in each residual block."""
    listed = [layers.Dense(filters)]
    for block in range(blocks):
        conv = layers.Conv1d(filters, kernel, "relu", "causal", dilation=2**block)
        listed += [conv, conv, layers.Add(inputs=[-3, -1])]
    return [*listed, layers.Last(), layers.Dense(outputs)]


def dlinear(kernel, horizon):
    return [
        *(layers.Pad(kernel // 2, kernel // 2, "edge"), layers.AvgPool(kernel, 1, name="trend")),
        *(layers.Transpose(), layers.Dense(horizon, name="from trend")),
        *(layers.Subtract(inputs=["input", "trend"]), layers.Transpose(), layers.Dense(horizon)),
        *(layers.Add(inputs=["from trend", -1]), layers.Transpose(), layers.Flatten()),
    ]


def nbeats(window, units, blocks, depth):
    listed = [layers.Flatten()]
    for block in range(blocks):
        listed += [layers.Dense(units, "relu")] * depth
        listed += [layers.Dense(1, name=f"forecast {block}"), layers.Dense(window, inputs=-2)]
        listed += [layers.Subtract(inputs=[-3 - depth, -1])]
    return [*listed, layers.Add(inputs=[f"forecast {block}" for block in range(blocks)])]


def encoder_decoder(units):
    """The decoder reads the known future, from the encoder's final state."""
    return [
        layers.LSTM(units, return_sequences=False, return_cell=True, name="encoder"),
        *(layers.Slice(0, 1, name="h"), layers.Last(inputs="encoder", name="c")),
        *(layers.LSTM(units, inputs=["future", "h", "c"]), layers.Dense(1), layers.Flatten()),
    ]
