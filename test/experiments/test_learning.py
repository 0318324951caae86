"""The commands, from generated recordings to their tables."""

import json

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from aads_ros.experiments.segmentation.network import max_pool_balls  # noqa: E402
from aads_ros.labels import Source  # noqa: E402
from aads_ros.maps.osm_writer import write_lanelet2  # noqa: E402
from aads_ros.maps.ring_road import make_ring_road  # noqa: E402
from aads_ros.scene.store import Scene  # noqa: E402


@pytest.fixture(scope="module")
def scene_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("scenes")


@pytest.fixture
def get_report(run_experiment, tmp_path):
    def get_report(kind, train, test, *options):
        output = tmp_path / "results.json"
        message = run_experiment(kind, "--train", train, "--test", test, "-o", output, *options)
        assert not message
        return json.loads(output.read_text())

    return get_report


@pytest.fixture
def circular_track_files(tmp_path):
    """Files of cars that drive in circles, which constant velocity cannot predict."""
    seconds, generator = np.arange(0, 12, 0.1), np.random.default_rng(0)
    for name in ("a", "b"):
        lines = ["track_id,timestamp_ms,agent_type,x,y"]
        for track, radius_m in enumerate(generator.uniform(40, 80, 8)):
            positions = radius_m * np.exp(
                1j * (track + seconds * generator.uniform(8, 12) / radius_m)
            )
            rows = zip(seconds * 1000, positions.real, positions.imag, strict=True)
            lines += [f"{track},{ms:.0f},car,{x},{y}" for ms, x, y in rows]
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    return tmp_path / "a.csv", tmp_path / "b.csv"


def test_ball_max_pooling_and_its_gradient_match_plain_torch():
    torch.manual_seed(0)
    values, balls = torch.randn(50, 7, requires_grad=True), torch.randint(50, (20, 5))
    actual, expected = max_pool_balls(values, balls.numpy()), values[balls].amax(1)
    assert torch.equal(actual, expected)
    assert torch.allclose(
        *(torch.autograd.grad(x.square().sum(), values)[0] for x in (actual, expected))
    )


def test_point_segmentation_trains_on_a_scene_built_without_boxes(
    get_report, labeled_captures, scene_directory
):
    options = (
        "--scenes",
        scene_directory,
        "--seeds",
        1,
        "--steps",
        60,
        "--simulated",
        8,
        "--all-round",
    )
    scores = get_report("points", *labeled_captures, *options)["scores"]
    assert len(scores) == 8
    assert min(scores[name]["vehicles AP50"][0] for name in ("real", "simulated")) > 30
    (scene,) = scene_directory.iterdir()
    assert Source.SUPPLIED not in Scene(scene).tracks.rows["source"]


def test_image_detection_trains_on_a_backbone_from_a_directory(
    get_report, labeled_captures, scene_directory, tmp_path
):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"embedding_size": 16, "hidden_sizes": [16, 32, 64], "depths": [1, 1, 1]}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    transformers.ResNetModel(config).save_pretrained(tmp_path / "net")
    options = "--scenes", scene_directory, "--seeds", 1, "--steps", 80, "--simulated", 8
    scores = get_report("images", *labeled_captures, *options, "--backbone", tmp_path / "net")[
        "scores"
    ]
    assert len(scores) == 5 and scores["real"]["vehicles AP50"][0] > 20


def test_path_prediction_is_deterministic_per_seed(
    get_report, circular_track_files, tmp_path, capsys
):
    write_lanelet2(make_ring_road(400, 1, 12), tmp_path / "ring.osm")
    options = "--map", tmp_path / "ring.osm", "--steps", 40, "--simulated", 1, "--overwrite"
    scores = get_report("paths", *circular_track_files, *options, "--seeds", 2)["scores"]
    first, second = scores["real"]["vehicles ADE"]
    assert first != second and max(first, second) < 0.6 * min(
        scores["nothing: constant velocity"]["vehicles ADE"]
    )
    assert f"{(first + second) / 2:.3f} ± " in capsys.readouterr().out
    repeated_scores = get_report("paths", *circular_track_files, *options, "--seeds", 1)["scores"]
    assert repeated_scores["simulated"]["vehicles ADE"] == scores["simulated"]["vehicles ADE"][:1]


def test_invalid_options_give_a_one_line_error_and_no_output(
    run_experiment, circular_track_files, labeled_captures, tmp_path
):
    (a, b), output = circular_track_files, tmp_path / "r.json"
    (copy := tmp_path / "copy.csv").write_text(b.read_text().replace(",car,", "0,van,"))
    for kind, train, test, options, cause in (
        ("paths", copy, b, (), "shares a track"),
        ("paths", a, b, (), "give one with --map"),
        ("points", labeled_captures[0], labeled_captures[0], (), "same recording"),
    ):
        message = run_experiment(kind, "--train", train, "--test", test, "-o", output, *options)
        assert cause in message
        assert "\n" not in message
        assert not output.exists()


def test_invalid_image_options_give_a_one_line_error_and_no_output(
    run_experiment, labeled_captures, tmp_path
):
    pytest.importorskip("transformers")
    (train, test), output = labeled_captures, tmp_path / "r.json"
    for options, cause in (
        (("--camera", "none"), "no images"),
        (("--backbone", tmp_path), "could not be loaded"),
    ):
        message = run_experiment("images", "--train", train, "--test", test, "-o", output, *options)
        assert cause in message
        assert "\n" not in message
        assert not output.exists()
