"""A small PointNet++ that predicts each point's class and votes for its object's center."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional

from aads_ros.arrays import Float32Array, FloatArray, Int64Array, IntArray
from aads_ros.experiments.scoring import GROUPS, IGNORED, FrameDetections
from aads_ros.experiments.segmentation.point_clouds import (
    LEVEL_RADII_M,
    MAX_RANGE_M,
    MIN_OBJECT_POINTS,
    NO_OBJECT,
    LabeledCloud,
    Level,
)
from aads_ros.experiments.training import Trainer
from aads_ros.kernels import Kernel1D

LEVEL_CHANNELS = (32, 64, 96)
BACKGROUND = len(GROUPS)
CLASS_WEIGHTS = (2.0, 6.0, 1.0)  # few points are on people
CLASS_LOSS_WEIGHT, VOTE_LOSS_WEIGHT = 4, 0.5
CLUSTER_RADII_M = (0.6, 0.4)  # for each group: votes this close belong to one object
MIN_PROBABILITY = 0.3
HALF_CONFIDENCE_POINTS = 20  # an object of so many points gets half of its confidence
INTENSITY_SCALE = 4
MAX_ROTATION_RAD, SCALE_RANGE, GAIN_RANGE = 0.5, (0.92, 1.08), (0.7, 1.3)  # of the augmentation


def _make_layer(input_channels: int, output_channels: int) -> nn.Module:
    """Return a normalized linear layer with ReLU, from `input_channels` to `output_channels`."""
    linear = nn.Linear(input_channels, output_channels)
    return nn.Sequential(linear, nn.LayerNorm(output_channels), nn.ReLU())


@Kernel1D
def _find_ball_argmax(
    center: int, balls: Int64Array, values: Float32Array, maxima: Float32Array, argmax: Int64Array
) -> None:
    """Update `maxima` and `argmax` [M, C] with `values` [N, C] at the points `balls[center]`."""
    for point in balls[center]:
        for channel in range(values.shape[1]):
            value, maximum = values[np.uint32(point), channel], maxima[center, channel]
            argmax[center, channel] = point if value > maximum else argmax[center, channel]
            maxima[center, channel] = max(value, maximum)


def max_pool_balls(values: Tensor, balls: IntArray) -> Tensor:
    """Return `values[balls].amax(1)` for `values` [N, C] and `balls` [M, K], with less work."""
    maxima = np.full((len(balls), values.shape[1]), -np.inf, np.float32)
    argmax = np.zeros(maxima.shape, np.int64)
    _find_ball_argmax(
        len(balls), np.asarray(balls, np.int64), values.detach().numpy(), maxima, argmax
    )
    return values.gather(0, torch.from_numpy(argmax))


class _SetAbstraction(nn.Module):
    """The maximum, over a ball, of a layer on each point's features and offset from the center.

    The layer is linear before the maximum, so it runs once for each point, and not for each pair.
    """

    def __init__(self, input_channels: int, output_channels: int, radius_m: float) -> None:
        """Map `input_channels` to `output_channels`, over balls of `radius_m`."""
        super().__init__()
        self.radius_m = radius_m
        self.feature_layer = nn.Linear(input_channels, output_channels)
        self.position_layer = nn.Linear(3, output_channels, bias=False)
        self.output_layers = nn.Sequential(
            nn.LayerNorm(output_channels), nn.ReLU(), _make_layer(output_channels, output_channels)
        )

    def forward(self, features: Tensor, xyz: Tensor, centers: Tensor, balls: IntArray) -> Tensor:
        """Pool `features` [N, C] at `xyz` [N, 3] over `balls` [M, K] around `centers` [M, 3]."""
        encoded = self.feature_layer(features) + self.position_layer(xyz / self.radius_m)
        pooled = max_pool_balls(encoded, balls) - self.position_layer(centers / self.radius_m)
        output: Tensor = self.output_layers(pooled)
        return output


class Segmenter(nn.Module):
    """Three levels of set abstraction, and feature propagation back to the first."""

    def __init__(self) -> None:
        """Create the layers with random weights."""
        super().__init__()
        self.downsampling, self.lateral = nn.ModuleList(), nn.ModuleList()
        sizes = zip((3, *LEVEL_CHANNELS), LEVEL_CHANNELS, LEVEL_RADII_M, strict=False)
        for input_channels, channels, radius_m in sizes:
            self.downsampling.append(_SetAbstraction(input_channels, channels, radius_m))
            self.lateral.append(_SetAbstraction(channels, channels, 2 * radius_m))
        skip_channels = np.add(LEVEL_CHANNELS[:-1], LEVEL_CHANNELS[1:]).tolist()
        self.upsampling = nn.ModuleList(map(_make_layer, skip_channels, LEVEL_CHANNELS[:-1]))
        self.head = nn.Linear(LEVEL_CHANNELS[0], BACKGROUND + 3)

    def forward(
        self, xyz: Tensor, intensity: Tensor, levels: Sequence[Level]
    ) -> tuple[Tensor, Tensor]:
        """From `xyz` [N, 3] and `intensity` [N], predict logits and x, y votes on `levels[0]`."""
        ranges = xyz[:, :2].norm(dim=1) / MAX_RANGE_M
        features = torch.stack([xyz[:, 2] - 1, INTENSITY_SCALE * intensity - 1, ranges], 1)
        skips = []
        for downsample, mix, level in zip(self.downsampling, self.lateral, levels, strict=True):
            centers = xyz[torch.from_numpy(level.center_indices)]
            features, xyz = downsample(features, xyz, centers, level.fine_neighbors), centers
            features = features + mix(features, xyz, xyz, level.neighbors)
            skips.append(features)
        for index in reversed(range(len(self.upsampling))):
            coarse = features.index_select(0, torch.from_numpy(levels[index + 1].parents))
            features = self.upsampling[index](torch.cat([skips[index], coarse], 1))
        output = self.head(features)
        return output[:, :-2], output[:, -2:]


def _concatenate_levels(clouds: Sequence[LabeledCloud]) -> list[Level]:
    """Return the levels of `clouds` as those of one concatenated cloud, with int64 indices."""
    levels, fine_sizes = [], [len(cloud.xyz) for cloud in clouds]
    for parts in zip(*(cloud.levels for cloud in clouds), strict=True):
        sizes = [len(part.center_indices) for part in parts]
        fine_starts, starts = (np.cumsum([0, *n[:-1]]).tolist() for n in (fine_sizes, sizes))
        shifted = [
            (
                p.center_indices + fine,
                p.fine_neighbors + fine,
                p.neighbors + start,
                p.parents + start,
            )
            for p, fine, start in zip(parts, fine_starts, starts, strict=True)
        ]
        fields = (np.concatenate(field, dtype=np.int64) for field in zip(*shifted, strict=True))
        levels.append(Level(*fields))
        fine_sizes = sizes
    return levels


def _augment_cloud(
    cloud: LabeledCloud, generator: np.random.Generator
) -> tuple[FloatArray, FloatArray, IntArray, Float32Array]:
    """Rotate, mirror and scale `cloud`; return points, intensities, true classes and votes."""
    angle_rad = generator.uniform(-MAX_ROTATION_RAD, MAX_ROTATION_RAD)
    mirror, cos, sin = generator.choice((-1, 1)), np.cos(angle_rad), np.sin(angle_rad)
    transform = np.array([(cos, sin, 0), (-sin * mirror, cos * mirror, 0), (0, 0, 1)])
    xyz = cloud.xyz @ (transform * generator.uniform(*SCALE_RANGE)).astype(np.float32)
    intensity = cloud.intensity * np.float32(generator.uniform(*GAIN_RANGE))
    center_indices = cloud.levels[0].center_indices
    xy, object_indices = xyz[center_indices, :2], cloud.object_indices[center_indices]
    bins = object_indices - NO_OBJECT
    sums = np.stack([np.bincount(bins, weights) for weights in (*xy.T, None)], 1)[bins]
    votes = (sums[:, :2] / sums[:, 2:] - xy).astype(np.float32)
    return xyz, intensity, np.append(cloud.groups, BACKGROUND)[object_indices], votes


def _compute_loss(
    network: Segmenter, clouds: list[LabeledCloud], generator: np.random.Generator
) -> Tensor:
    """Return the cross-entropy and L1 vote loss of `network` on the augmented `clouds`."""
    parts = zip(*(_augment_cloud(cloud, generator) for cloud in clouds), strict=True)
    xyz, intensity, classes, true_votes = (torch.from_numpy(np.concatenate(p)) for p in parts)
    logits, votes = network(xyz, intensity, _concatenate_levels(clouds))
    class_loss = functional.cross_entropy(
        logits, classes, torch.tensor(CLASS_WEIGHTS), ignore_index=IGNORED, reduction="sum"
    )
    is_object = (classes != IGNORED) & (classes != BACKGROUND)
    vote_error: Tensor = (votes[is_object] - true_votes[is_object]).abs().sum()
    vote_loss = vote_error / (is_object.sum() + HALF_CONFIDENCE_POINTS)
    return CLASS_LOSS_WEIGHT * class_loss / max(len(classes), 1) + VOTE_LOSS_WEIGHT * vote_loss


TRAINER = Trainer(Segmenter, _compute_loss, batch_size=2, learning_rate=6e-3)


def _cluster_votes(
    cloud: LabeledCloud, probabilities: FloatArray, votes: FloatArray
) -> FrameDetections:
    """Group the first level's `votes` [M, 2] into instances by single linkage, and score those.

    `probabilities` [M, classes] select the voters; the IoU is that of point sets in `cloud`.
    """
    level, rows = cloud.levels[0], []
    centers = cloud.xyz[level.center_indices, :2] + votes
    best_groups, bins = (
        probabilities[:, :BACKGROUND].argmax(axis=1),
        cloud.object_indices - NO_OBJECT,
    )
    true_sizes = np.bincount(bins, minlength=len(cloud.groups) + 1)[1:]
    for group, radius_m in enumerate(CLUSTER_RADII_M):
        voters = np.flatnonzero(
            (best_groups == group) & (probabilities[:, group] > MIN_PROBABILITY)
        )
        pairs = KDTree(centers[voters]).query_pairs(radius_m, output_type="ndarray")
        graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(voters),) * 2)
        clusters = np.full(len(best_groups), NO_OBJECT)
        cluster_count, clusters[voters] = connected_components(graph, directed=False)
        point_clusters = clusters[level.parents]
        for cluster in range(cluster_count):
            members = np.flatnonzero(point_clusters == cluster)
            if (size := len(members)) >= MIN_OBJECT_POINTS / 2:
                common = np.bincount(bins[members], minlength=len(true_sizes) + 1)[1:]
                probability = probabilities[level.parents[members], group].mean()
                confidence = probability * size / (size + HALF_CONFIDENCE_POINTS)
                is_ignored = common[cloud.groups == IGNORED].sum() > size / 2
                rows.append((group, confidence, is_ignored, *common / (size + true_sizes - common)))
    table = np.array(rows).reshape(-1, 3 + len(cloud.groups))
    groups = table[:, 0].astype(int)
    return FrameDetections(cloud.groups, groups, table[:, 1], table[:, 3:], table[:, 2] > 0)


def segment_cloud(network: Segmenter, cloud: LabeledCloud) -> FrameDetections:
    """Return the instances that `network` finds in `cloud`."""
    inputs = torch.from_numpy(cloud.xyz), torch.from_numpy(cloud.intensity)
    logits, votes = network(*inputs, _concatenate_levels([cloud]))
    return _cluster_votes(cloud, logits.softmax(1).numpy(), votes.numpy())
