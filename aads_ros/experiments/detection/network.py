"""A CenterNet-style detector: a frozen ResNet, run once for each image, and a trainable head."""

from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from aads_ros.arrays import BoolArray, Float32Array, FloatArray, IntArray
from aads_ros.errors import AadsError
from aads_ros.experiments.detection.labeled_images import (
    MIN_BOX_HEIGHT_PX,
    LabeledImage,
    compute_areas,
    compute_intersections,
)
from aads_ros.experiments.scoring import GROUPS, IGNORED, FrameDetections
from aads_ros.experiments.training import Trainer

STRIDE_PX, STAGE_COUNT = 16, 3
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HEAD_CHANNELS = 48
PRIOR_SIZE_CELLS = 4.0  # the side of the box that an untrained head predicts
PRIOR_LOGIT = -4.0  # almost every cell is empty
SIGMAS_PER_BOX, MIN_SIGMA_CELLS = 6, 0.6  # of the heatmap's Gaussians
MIN_REGRESSION_HEAT, HEAT_TOLERANCE = 0.2, 1e-6
MAX_DETECTIONS, MIN_CONFIDENCE = 30, 0.02
MAX_IGNORED_OVERLAP = 0.5  # a detection with more of its area on an ignored box is ignored


class ImageFeatures(NamedTuple):
    """An image's backbone features, and its T labels."""

    features: Tensor  # [1, C, H, W]
    boxes: FloatArray  # [T, 4]
    groups: IntArray  # [T]


@cache
def _get_feature_dtype() -> torch.dtype:
    """Return bfloat16 if the processor supports it, which is several times as fast as float32."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return torch.bfloat16 if "avx512_bf16" in flags else torch.float32


class Backbone:
    """The first three stages of a ResNet in the format of `transformers`."""

    def __init__(self, name: str) -> None:
        """Load the model `name` from the Hugging Face hub or from a directory."""
        from transformers import AutoConfig, ResNetModel, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            if (model_type := AutoConfig.from_pretrained(name).model_type) != "resnet":
                raise AadsError(f"the backbone '{name}' is a {model_type} model, not a ResNet")
            model = ResNetModel.from_pretrained(name)
        except (OSError, ValueError) as error:
            cause = str(error).strip().splitlines()[0]
            raise AadsError(f"the backbone '{name}' could not be loaded: {cause}") from error
        if len(model.encoder.stages) < STAGE_COUNT or model.config.downsample_in_first_stage:
            raise AadsError(f"the backbone '{name}' has no third stage at stride {STRIDE_PX}")
        self._model = model.eval().to(_get_feature_dtype(), memory_format=torch.channels_last)
        self.channel_count = sum(model.config.hidden_sizes[STAGE_COUNT - 2 : STAGE_COUNT])

    @torch.no_grad()
    def extract_features(self, image: LabeledImage) -> ImageFeatures:
        """Return the features of `image` from the last two stages, each normalized per cell."""
        pixels = torch.from_numpy(image.rgb.copy()) / 255 - torch.tensor(IMAGENET_MEAN)
        pixels = pixels / torch.tensor(IMAGENET_STD)
        coarse = self._model.embedder(pixels[None].permute(0, 3, 1, 2).to(_get_feature_dtype()))
        for stage in self._model.encoder.stages[:STAGE_COUNT]:
            fine, coarse = coarse, stage(coarse)
        maps = functional.avg_pool2d(fine, 3, 2, 1), coarse
        cells = [functional.layer_norm(m.permute(0, 2, 3, 1), m.shape[1:2]) for m in maps]
        return ImageFeatures(torch.cat(cells, 3).permute(0, 3, 1, 2), image.boxes, image.groups)


class DetectionHead(nn.Module):
    """Predicts at each cell the group logits, the offset to a box center and its log size."""

    def __init__(self, input_channels: int) -> None:
        """Create the layers, for features with `input_channels`, with random weights."""
        super().__init__()
        self.bottleneck = nn.Conv2d(input_channels, HEAD_CHANNELS, 1)
        self.blocks = nn.ModuleList(
            nn.Conv2d(HEAD_CHANNELS, HEAD_CHANNELS, 3, padding=n, dilation=n) for n in (1, 2)
        )
        self.output_layer = nn.Conv2d(HEAD_CHANNELS, len(GROUPS) + 4, 1)
        self.output_layer.get_parameter("bias").data[: len(GROUPS)] = PRIOR_LOGIT
        self.to(memory_format=torch.channels_last)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map `features` [1, C, H, W] to logits [groups, H, W] and box parameters [4, H, W]."""
        with torch.autocast("cpu", enabled=features.dtype == torch.bfloat16):
            hidden = self.bottleneck(features).relu()
            for block in self.blocks:
                hidden = hidden + block(hidden).relu()
        output = self.output_layer(hidden.float())[0]
        return output[: len(GROUPS)], output[len(GROUPS) :]


def _make_targets(
    example: ImageFeatures,
) -> tuple[Float32Array, BoolArray, Float32Array, Float32Array]:
    """Return the heatmap [groups, H, W] of `example`, mask, box targets [4, H, W] and weights."""
    shape = tuple(example.features.shape[2:])
    y, x = np.indices(shape, np.float32)
    heatmap, boxes = np.zeros((len(GROUPS), *shape), np.float32), np.zeros((4, *shape), np.float32)
    is_scored, weights = np.ones(shape, bool), np.zeros(shape, np.float32)
    for index in np.argsort(-compute_areas(example.boxes)):
        (low, high), group = example.boxes[index].reshape(2, 2) / STRIDE_PX, example.groups[index]
        if group == IGNORED:
            is_scored &= (x < low[0] - 0.5) | (x > high[0]) | (y < low[1] - 0.5) | (y > high[1])
            continue
        center, size = (low + high) / 2, high - low
        column, row = np.minimum(np.rint(center), np.array(shape[::-1]) - 1)
        sigma_x, sigma_y = np.maximum(size / SIGMAS_PER_BOX, MIN_SIGMA_CELLS)
        gaussian = np.exp(-(((x - column) / sigma_x) ** 2 + ((y - row) / sigma_y) ** 2) / 2)
        cells = gaussian > np.maximum(heatmap.max(0) - HEAT_TOLERANCE, MIN_REGRESSION_HEAT)
        heatmap[group] = np.maximum(heatmap[group], gaussian)
        boxes[:2, cells] = center[0] - x[cells], center[1] - y[cells]
        boxes[2:, cells] = np.log(size / PRIOR_SIZE_CELLS)[:, None]
        weights[cells] = gaussian[cells] / gaussian[cells].sum()
    return heatmap, is_scored | (weights > 0), boxes, weights


def _compute_loss(
    head: DetectionHead, examples: list[ImageFeatures], _generator: np.random.Generator
) -> Tensor:
    """Return CenterNet's focal loss and the L1 box loss of `head`, per object in `examples`."""
    loss = torch.zeros(())
    for example in examples:
        heatmap, is_scored, true_boxes, weights = map(torch.from_numpy, _make_targets(example))
        logits, boxes = head(example.features)
        probability = logits.sigmoid()
        positive = (1 - probability) ** 2 * functional.softplus(-logits) * (heatmap == 1)
        negative = probability**2 * functional.softplus(logits) * ((1 - heatmap) ** 4 * is_scored)
        loss += (positive + negative).sum() + ((boxes - true_boxes).abs() * weights).sum()
    object_count = sum(int((example.groups != IGNORED).sum()) for example in examples)
    return loss / max(object_count, len(examples))


def make_trainer(backbone: Backbone) -> Trainer[DetectionHead, ImageFeatures]:
    """Return the trainer of a head on the features of `backbone`."""
    make_head = partial(DetectionHead, backbone.channel_count)
    return Trainer(make_head, _compute_loss, batch_size=2, learning_rate=3e-3)


def detect_objects(head: DetectionHead, example: ImageFeatures) -> FrameDetections:
    """Return the boxes at the peaks of the heatmap that `head` predicts for `example`."""
    logits, box_map = head(example.features)
    heatmap = logits.sigmoid()
    peaks = (heatmap * (heatmap == functional.max_pool2d(heatmap, 3, 1, 1))).numpy()
    best = np.argsort(-peaks, axis=None, kind="stable")[:MAX_DETECTIONS]
    groups, rows, columns = np.unravel_index(best[peaks.flat[best] > MIN_CONFIDENCE], peaks.shape)
    values = box_map.numpy()[:, rows, columns].T
    centers, sizes = np.c_[columns, rows] + values[:, :2], np.exp(values[:, 2:]) * PRIOR_SIZE_CELLS
    boxes = np.c_[centers - sizes / 2, centers + sizes / 2] * STRIDE_PX
    intersections, areas = (
        compute_intersections(boxes, example.boxes),
        compute_areas(boxes)[:, None],
    )
    ignored_overlap = (intersections / areas)[:, example.groups == IGNORED].max(axis=1, initial=0)
    is_too_small = boxes[:, 3] - boxes[:, 1] < MIN_BOX_HEIGHT_PX
    is_ignored = (ignored_overlap > MAX_IGNORED_OVERLAP) | is_too_small
    iou = intersections / (areas + compute_areas(example.boxes) - intersections)
    return FrameDetections(example.groups, groups, peaks[groups, rows, columns], iou, is_ignored)
