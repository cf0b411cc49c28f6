"""The rollouts and training runs of networks that are not chains."""

from dataclasses import replace
from functools import partial

from benchmarks.workloads import graph_models as models
from benchmarks.workloads.rollouts import Workload
from benchmarks.workloads.training import Training
from tsengine.models import NBEATS, TCN, DLinear

_rollout = partial(Workload, steps=24)

RESIDUAL_TCN = _rollout("TCN", TCN, (96, 1), 2_048)
ROLLOUTS = [
    RESIDUAL_TCN,
    _rollout("DLinear", DLinear, (96, 1), 16_384),
    _rollout("N-BEATS", NBEATS, (48,), 8_192),
    _rollout("NLinear, 7 channels", partial(models.NLinear, 96), (96, 7), 2_048),
    _rollout("RevIN, 7 channels", partial(models.RevINLinear, 96, 7), (96, 7), 2_048),
    _rollout("Encoder-decoder LSTM 32", partial(models.EncoderDecoder, 32), (24, 1), 1_024),
    _rollout("Bidirectional GRU 32", partial(models.BidirectionalGRU, 32), (12, 1), 1_024),
    _rollout("LSTM 32 with attention", partial(models.AttentionLSTM, 32), (24, 1), 1_024),
    _rollout("Mixer, 7 channels", partial(models.Mixer, 24, 7, 16, 2), (24, 7), 2_048),
]

_TCN = Training("TCN, 96 steps", TCN, (96, 1), 96 + 1024, 32, 3)
_NBEATS = Training("N-BEATS, 96 steps", NBEATS, (48,), 48 + 1024, 32, 3)
TRAINING = [
    _TCN,
    _NBEATS,
    replace(_TCN, name="TCN x 256, 4 steps", models=256, length=96 + 64, epochs=2),
    replace(_NBEATS, name="N-BEATS x 256, 12 steps", models=256, length=48 + 128),
]
