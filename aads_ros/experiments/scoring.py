"""The class groups that the experiments distinguish, and average precision."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from aads_ros.arrays import BoolArray, FloatArray, IntArray, RecordArray
from aads_ros.errors import AadsError
from aads_ros.experiments.report import Scores
from aads_ros.labels import Category, Source

GROUPS = {
    "vehicles": (Category.CAR, Category.VAN, Category.TRUCK, Category.BUS),
    "people": (Category.PEDESTRIAN, Category.BICYCLE, Category.MOTORCYCLE, Category.TRICYCLE),
}
IGNORED = -1  # instead of a group index: neither a false negative nor a false positive
IOU_THRESHOLDS = (0.5, 0.7)


class FrameDetections(NamedTuple):
    """One frame's D detections, compared with its T true objects."""

    true_groups: IntArray  # [T]
    groups: IntArray  # [D]
    confidence: FloatArray  # [D]
    iou: FloatArray  # [D, T]
    is_ignored: BoolArray  # [D]: not a false positive if it matches nothing


def get_group_indices(agents: RecordArray) -> IntArray:
    """Return the index in `GROUPS` of each of `agents`; `IGNORED` if doubtful or in no group."""
    is_certain = agents["source"] != Source.DOUBTFUL
    members = [is_certain & np.isin(agents["category"], classes) for classes in GROUPS.values()]
    return np.select(members, range(len(GROUPS)), IGNORED)


def describe_labels(frame_groups: Sequence[IntArray]) -> str:
    """Describe the number of frames and labels in `frame_groups`, each frame's group indices."""
    groups = np.concatenate(frame_groups)
    counts = [f"{(groups == index).sum()} {name}" for index, name in enumerate(GROUPS)]
    return f"{len(frame_groups)} frames with {' and '.join(counts)}"


def check_has_labels(frame_groups: Iterable[IntArray], split_name: str) -> None:
    """Raise `AadsError`, naming `split_name`, if all of `frame_groups` are `IGNORED`."""
    if not any((groups != IGNORED).any() for groups in frame_groups):
        raise AadsError(f"the {split_name} drives show no labelled vehicle or person near enough")


def compute_average_precision(
    frames: Sequence[FrameDetections], group: int, min_iou: float
) -> float:
    """Return the area, 0 to 1, under the precision envelope of `group` over `frames`.

    FrameDetections are matched greedily in order of confidence, at an IoU of at least `min_iou`.
    """
    outcomes, true_count = [], 0
    for frame in frames:
        is_unmatched = frame.true_groups == group
        true_count += int(is_unmatched.sum())
        indices = np.flatnonzero(frame.groups == group)
        for index in indices[np.argsort(-frame.confidence[indices], kind="stable")]:
            iou = frame.iou[index] * is_unmatched
            if is_match := iou.max(initial=0) >= min_iou:
                is_unmatched[iou.argmax()] = False
            if is_match or not frame.is_ignored[index]:
                outcomes.append((frame.confidence[index], is_match))
    matches = np.array([match for _, match in sorted(outcomes, key=lambda pair: -pair[0])], bool)
    precision = np.cumsum(matches) / np.arange(1, len(matches) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][matches].sum() / true_count)


def score_detections(frames: Sequence[FrameDetections]) -> Scores:
    """Return the average precision in per cent, for each IoU threshold and group in `frames`."""
    return {
        f"{name} AP{min_iou * 100:.0f}": 100 * compute_average_precision(frames, group, min_iou)
        for group, name in enumerate(GROUPS)
        if any((frame.true_groups == group).any() for frame in frames)
        for min_iou in IOU_THRESHOLDS
    }
