"""An RNN, a GRU and an LSTM predict the next symbol of 0/1 sequences, cut to three lengths.

The file has a sequence in each row, and no header. The last 100 rows are the test.
"""

import harness
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

import tsengine as te
from tsengine import layers

CELLS = {"RNN": layers.RNN, "GRU": layers.GRU, "LSTM": layers.LSTM}
STYLES = {"RNN": "o-", "GRU": "x--", "LSTM": "+-."}  # which stay apart where scores are equal
TEST_ROWS, MIN_LENGTH = 100, 4


def generated() -> Tensor:
    """After the first three, a symbol is the XOR of those one and three back, 19 times in 20."""
    random = np.random.default_rng(0)
    symbols = random.integers(2, size=(600, 32))
    for t in range(3, symbols.shape[1]):
        symbols[:, t] = symbols[:, t - 1] ^ symbols[:, t - 3] ^ (random.random(600) < 0.05)
    return torch.tensor(symbols, dtype=torch.float32)


def load(options: harness.Options) -> Tensor:
    frame = harness.read(options, layout="rows", header=False)
    table = frame.pivot(index="unique_id", columns="ds", values="y")
    symbols = table.reindex(frame["unique_id"].unique()).to_numpy()  # in the file's order
    for row, step in np.argwhere(~np.isin(symbols, (0, 1)))[:1]:
        found = "nothing" if np.isnan(symbols[row, step]) else f"{symbols[row, step]:g}"
        raise ValueError(f"a symbol is 0 or 1, but sequence {row + 1} has {found} at {step + 1}")
    if len(symbols) <= TEST_ROWS or symbols.shape[1] < MIN_LENGTH:
        raise ValueError(
            f"this example needs over {TEST_ROWS} sequences of at least {MIN_LENGTH} symbols, "
            f"and the file has {len(symbols):,} of {symbols.shape[1]:,}"
        )
    return torch.tensor(symbols, dtype=torch.float32)


def accuracy(actual: Tensor, predicted: Tensor, axis: int | None = None) -> te.metrics.Floats:
    return 100 * (1 - te.metrics.mae(actual, predicted, axis))


def main(options: harness.Options, figure: Figure) -> None:
    if options.layers < 1:
        raise ValueError(f"--layers must be at least 1, got {options.layers}")
    symbols = load(options) if options.file else generated()
    training, test = symbols[:-TEST_ROWS], symbols[-TEST_ROWS:]
    lengths = sorted({max(MIN_LENGTH, symbols.shape[1] // parts) for parts in (4, 2, 1)})
    prefix, rest = test.tensor_split([lengths[-1] // 2], dim=1)
    one_step: dict[str, list[te.metrics.Floats]] = {name: [] for name in CELLS}
    fed_back = {}

    for name, cell in CELLS.items():
        stack = [*[cell(64)] * options.layers, layers.Dense(2)]  # a head on every step
        for length in lengths:
            with harness.timed(f"the {name} on {len(training):,} sequences of {length}"):
                fit = te.train(
                    te.Network(length - 1, stack, roles=["target"], seed=options.seed),
                    training[:, :length],
                    loss="cross_entropy",
                    epochs=options.epochs,
                    batch_size=64,
                    lr=0.01,
                    clip=1.0,
                    seed=options.seed,
                )
            network = harness.trained(fit)
            predicted = network(test[:, : length - 1]).argmax(-1)
            one_step[name].append(accuracy(test[:, 1:length], predicted))
        fed_back[name] = te.rollout(
            network, prefix, rest.shape[1], state="carry", feedback="argmax"
        )

    commonest = training.mean().round().expand_as(test)
    one_step["last symbol"] = [accuracy(test[:, 1:n], test[:, : n - 1]) for n in lengths]
    one_step["commonest"] = [accuracy(test[:, 1:n], commonest[:, 1:n]) for n in lengths]
    fed_back["last symbol"] = prefix[:, -1:].expand_as(rest)
    fed_back["commonest"] = commonest[:, : rest.shape[1]]

    left, right = figure.subplots(1, 2, sharey=True)
    print(f"Test accuracy in %: one step at lengths {lengths}, then {rest.shape[1]} steps fed back")
    for name, scores in one_step.items():
        row = [*scores, accuracy(rest, fed_back[name])]
        print(f"  {name:12}" + "".join(f"{score:8.2f}" for score in row))
        style = STYLES.get(name, ".:")
        left.plot(lengths, scores, style, label=name)
        right.plot(range(1, rest.shape[1] + 1), accuracy(rest, fed_back[name], axis=0), style)
    left.set(title="One step ahead", xlabel="sequence length", ylabel="test accuracy, %")
    left.set_xticks(lengths)
    right.set(title=f"Argmax fed back onto a prefix of {prefix.shape[1]}", xlabel="steps ahead")
    left.legend()


if __name__ == "__main__":
    parser = harness.command_line(__doc__, epochs=100, grid=False)
    parser.add_argument("--layers", type=int, default=1, help="recurrent layers; default: 1")
    harness.run(main, parser)
