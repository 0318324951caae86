"""A predictor after TrafficPredict (Ma et al. 2019): an instance layer and a category layer."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from aads_ros.arrays import Record, RecordArray
from aads_ros.experiments.prediction.windows import (
    ABSENT,
    FUTURE_STEPS,
    STEP_S,
    WINDOW,
    ComplexArray,
    predict_constant_velocity,
)
from aads_ros.experiments.training import Trainer
from aads_ros.tracks.classes import MotionClass

HIDDEN_CHANNELS = 32
DROPOUT, MASKED_LOGIT, EMBEDDING_SCALE = 0.1, -1e4, 0.25
RELATIVE_SPEED_SCALE = 3  # times a class's unit of speed change
INFERENCE_BATCH_SIZE = 4096
# By `MotionClass`: the units of distances between agents, and of changes of speed.
SPACING_M, SPEED_CHANGE_MPS = np.array([(10.0, 5.0, 2.0), (1.0, 0.5, 0.25)], np.float32)
TYPICAL_SPEED_MPS = np.array([10.0, 4.0, 1.3], np.float32)


def _to_xy_tensor(values: ComplexArray) -> Tensor:
    """Convert `values` [...], as x + iy, to a float32 tensor [..., 2]."""
    return torch.view_as_real(torch.from_numpy(np.ascontiguousarray(values, np.complex64)))


class Predictor(nn.Module):
    """Recurrent edges in time and to each neighbour, attention over those, and one node a class."""

    def __init__(self) -> None:
        """Create the layers with random weights."""
        super().__init__()
        self.temporal = nn.GRU(3 + len(MotionClass), HIDDEN_CHANNELS, batch_first=True)
        self.spatial = nn.GRU(4 + len(MotionClass), HIDDEN_CHANNELS, batch_first=True)
        self.query, self.category = (
            nn.Linear(HIDDEN_CHANNELS, HIDDEN_CHANNELS),
            nn.Embedding(len(MotionClass), HIDDEN_CHANNELS),
        )
        self.decoder = nn.Sequential(
            nn.Dropout(DROPOUT),
            nn.Linear(3 * HIDDEN_CHANNELS, 2 * HIDDEN_CHANNELS),
            nn.ReLU(),
            nn.Linear(2 * HIDDEN_CHANNELS, 2 * FUTURE_STEPS),
        )

    def forward(self, windows: RecordArray) -> Tensor:
        """Predict positions [N, FUTURE_STEPS, 2] for `windows`, as residuals to constant speed."""
        past, motion_classes = windows["past"], torch.from_numpy(windows["motion_classes"].copy())
        target_class = windows["motion_classes"][:, 0, None, None]
        velocity = np.diff(past) / STEP_S
        one_hot = functional.one_hot(motion_classes.clamp(0), len(MotionClass))[:, :, None]
        one_hot = one_hot.expand(-1, -1, velocity.shape[2], -1)
        change = _to_xy_tensor(
            (velocity[:, :1] - velocity[:, :1, -1:]) / SPEED_CHANGE_MPS[target_class]
        )
        speed = _to_xy_tensor(velocity[:, :1] / TYPICAL_SPEED_MPS[target_class] - 1)[..., :1]
        state = self.temporal(torch.cat([change, speed, one_hot[:, :1]], 3)[:, 0])[1][0]

        offset = _to_xy_tensor((past[:, 1:, 1:] - past[:, :1, 1:]) / SPACING_M[target_class])
        relative_velocity = _to_xy_tensor(
            (velocity[:, 1:] - velocity[:, :1])
            / (RELATIVE_SPEED_SCALE * SPEED_CHANGE_MPS[target_class])
        )
        edges = torch.cat(
            [functional.softsign(torch.cat([offset, relative_velocity], 3)), one_hot[:, 1:]], 3
        )
        edges = self.spatial(edges.flatten(0, 1))[1].reshape(len(past), -1, HIDDEN_CHANNELS)
        is_present, is_same_class = (
            motion_classes[:, 1:, None] != ABSENT,
            motion_classes[:, 1:, None] == motion_classes[:, :1, None],
        )
        scores = (edges @ self.query(state)[:, :, None]).masked_fill(~is_present, MASKED_LOGIT)
        context = (scores.softmax(1) * is_present * edges).sum(1)
        category = self.category(motion_classes[:, 0]) * EMBEDDING_SCALE + (
            edges * is_same_class
        ).sum(1) / (is_same_class.sum(1) + 1)

        residuals: Tensor = self.decoder(torch.cat([state, context, category], 1)).unflatten(
            1, (-1, 2)
        )
        unit_m = torch.from_numpy(SPEED_CHANGE_MPS[target_class] * STEP_S)
        return _to_xy_tensor(predict_constant_velocity(windows)) + residuals.cumsum(1) * unit_m


def _compute_loss(
    network: Predictor, batch: list[Record], generator: np.random.Generator
) -> Tensor:
    """Return the displacement error of `network` on `batch`, half mirrored, in class units."""
    windows, mirrored = np.array(batch, WINDOW), generator.random(len(batch)) < 0.5
    for name in ("past", "future"):
        windows[name][mirrored] = windows[name][mirrored].conj()
    error_m: Tensor = (network(windows) - _to_xy_tensor(windows["future"])).norm(dim=2).mean(1)
    return (error_m / torch.from_numpy(SPEED_CHANGE_MPS[windows["motion_classes"][:, 0]])).mean()


TRAINER = Trainer(Predictor, _compute_loss, batch_size=64, learning_rate=5e-3)


def predict_futures(network: Predictor, windows: RecordArray) -> ComplexArray:
    """Return the positions [N, FUTURE_STEPS] that `network` predicts for `windows` [N]."""
    parts = np.array_split(windows, len(windows) // INFERENCE_BATCH_SIZE + 1)
    return np.concatenate([torch.view_as_complex(network(part)).numpy() for part in parts])
