"""Detection in real images, by a head trained with and without simulated ones."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, cycle

import torch

from aads_ros.captures.model import Capture, Progress
from aads_ros.datasets.episodes import Sample
from aads_ros.errors import FileError
from aads_ros.experiments.detection.labeled_images import (
    LabeledImage,
    make_simulated_image,
    read_real_images,
)
from aads_ros.experiments.detection.network import (
    Backbone,
    DetectionHead,
    ImageFeatures,
    detect_objects,
    make_trainer,
)
from aads_ros.experiments.drives import DriveSplit, get_first_camera
from aads_ros.experiments.report import ExperimentReport, ExperimentSize, Scores
from aads_ros.experiments.scoring import check_has_labels, describe_labels, score_detections
from aads_ros.experiments.simulation import distribute_frames, simulate_examples
from aads_ros.experiments.training import (
    Pools,
    compare_training_sets,
    make_training_sets,
    select_subset,
)
from aads_ros.kernels import get_thread_count
from aads_ros.sensors.rig import Camera


def _require_camera(capture: Capture) -> Camera:
    """Return the first camera of `capture` with images, or raise `FileError`."""
    if not (camera := get_first_camera(capture)):
        raise FileError(capture.source, "it has no images")
    return camera


def _read_images(captures: Sequence[Capture], progress: Progress) -> Iterator[LabeledImage]:
    """Yield the labelled images of the first camera of each of `captures`."""
    for capture in captures:
        camera = _require_camera(capture)
        for count, image in enumerate(read_real_images(capture, camera), 1):
            yield image
            progress("Reading images", count, len(capture.images[camera.name].present))


def run_experiment(
    drives: DriveSplit, size: ExperimentSize, backbone_name: str, progress: Progress
) -> ExperimentReport:
    """Train and test on `drives`, with the frozen ResNet `backbone_name`.

    Each real training image is also used flipped. Every other simulated one is flipped.
    """
    for capture in (*drives.train, *drives.test):
        _require_camera(capture)
    torch.set_num_threads(get_thread_count())
    backbone, flips = Backbone(backbone_name), cycle((False, True))
    extract = backbone.extract_features

    def convert_sample(camera: Camera, sample: Sample) -> ImageFeatures:
        """Return the features of the image of `camera` in `sample`, flipped on every other call."""
        image = make_simulated_image(camera, sample)
        return extract(image.flip_horizontally() if next(flips) else image)

    test = [extract(image) for image in _read_images(drives.test, progress)]
    check_has_labels((example.groups for example in test), "test")
    train_images = _read_images(drives.train, progress)
    pairs = [(extract(image), extract(image.flip_horizontally())) for image in train_images]
    check_has_labels((example.groups for example, _ in pairs), "training")
    scenes = [drives.get_scene(capture, progress) for capture in drives.train]
    simulated, counts = [], distribute_frames(size.simulated, scenes)
    for capture, scene, count in zip(drives.train, scenes, counts, strict=True):
        camera = _require_camera(capture)
        convert = partial(convert_sample, camera)
        simulated += simulate_examples(scene, camera, count, convert, progress)

    def get_training_sets(seed: int) -> dict[str, Pools[ImageFeatures]]:
        """Return the mixtures of real and simulated images for `seed`."""
        subset = list(chain(*select_subset(pairs, seed)))
        return make_training_sets(list(chain(*pairs)), subset, simulated)

    def score_head(head: DetectionHead) -> Scores:
        """Return the average precision of `head` on the test images."""
        return score_detections([detect_objects(head, example) for example in test])

    sets = {"test": test, "real": [example for example, _ in pairs], "simulated": simulated}
    summary = {name: describe_labels([e.groups for e in images]) for name, images in sets.items()}
    report = ExperimentReport(
        "images", size, drives.summary | {"backbone": backbone_name} | summary
    )
    compare_training_sets(report, make_trainer(backbone), get_training_sets, score_head, progress)
    return report
