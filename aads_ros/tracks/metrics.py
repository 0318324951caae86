"""Metrics of tracks: motion histograms, their divergence, collisions and standstills."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import jensenshannon

from aads_ros.arrays import BoolArray, Float64Array, Int64Array, RecordArray
from aads_ros.geometry import SECOND_NS
from aads_ros.tracks.boxes import compute_axis_reaches, make_boxes, project_onto_axes
from aads_ros.tracks.classes import get_motion_class
from aads_ros.tracks.table import Tracks

BIN_COUNT = 30
HISTOGRAM_RANGES = {"speed": (0.0, 30.0), "distance": (0.0, 30.0), "acceleration": (-4.0, 4.0)}
UNITS = {"speed": "m/s", "distance": "m", "acceleration": "m/s2"}
SPEED_SPAN_S, ACCELERATION_SPAN_S = 0.5, 1.0
STUCK_WITHIN_M = 1.0


def split_by_stamp(rows: RecordArray) -> Iterator[RecordArray]:
    """Yield the AGENT records of `rows` for each stamp, in time order."""
    rows = rows[np.argsort(rows["stamp_ns"], kind="stable")]
    return iter(np.split(rows, np.flatnonzero(np.diff(rows["stamp_ns"])) + 1) if len(rows) else [])


def _compute_finite_difference(
    times_s: Float64Array, values: Float64Array, span_s: float
) -> tuple[Float64Array, Float64Array]:
    """Return start times, and the rate of change of (complex) `values` over `span_s` from each."""
    starts = times_s + span_s <= times_s.max(initial=0) + 1e-6
    if not starts.any():
        return times_s[:0], values[:0]
    later = np.interp(times_s[starts] + span_s, times_s, values)
    return times_s[starts], (later - values[starts]) / span_s


def sample_quantities(tracks: Tracks) -> dict[str, Float64Array]:
    """Return all speeds, center distances to the nearest agent, and accelerations in `tracks`."""
    samples: dict[str, list[Float64Array]] = {name: [np.zeros(0)] for name in HISTOGRAM_RANGES}
    for track in tracks:
        times_s = (track["stamp_ns"] - track["stamp_ns"][0]) / SECOND_NS
        times_s, velocity = _compute_finite_difference(
            times_s, track["position"] @ (1, 1j, 0), SPEED_SPAN_S
        )
        samples["speed"].append(np.abs(velocity))
        samples["acceleration"].append(
            _compute_finite_difference(times_s, np.abs(velocity), ACCELERATION_SPAN_S)[1]
        )
    for agents in split_by_stamp(tracks.rows):
        if len(agents) > 1:
            xy = agents["position"][:, :2]
            samples["distance"].append(cKDTree(xy).query(xy, 2)[0][:, 1])
    return {name: np.concatenate(parts) for name, parts in samples.items()}


def compute_histogram(values: Float64Array, value_range: tuple[float, float]) -> Float64Array:
    """Return the bin fractions of `values`. Those outside `value_range` count in the outer bins."""
    counts = np.histogram(values.clip(*value_range), BIN_COUNT, value_range)[0]
    return np.asarray(counts / max(int(counts.sum()), 1))


def filter_to_recorded_classes(rows: RecordArray, recorded: Sequence[Tracks]) -> Tracks:
    """Return the `rows` whose `MotionClass` also occurs in `recorded`."""
    motion_classes = np.concatenate(
        [get_motion_class(tracks.rows["category"]) for tracks in recorded]
    )
    return Tracks(rows[np.isin(get_motion_class(rows["category"]), motion_classes)])


def compute_histograms(scenes: Sequence[Tracks]) -> dict[str, Float64Array]:
    """Return a histogram of each quantity, pooled over `scenes`."""
    samples = [sample_quantities(tracks) for tracks in scenes]
    return {
        n: compute_histogram(
            np.concatenate([scene_samples[n] for scene_samples in samples]), HISTOGRAM_RANGES[n]
        )
        for n in HISTOGRAM_RANGES
    }


def compute_divergence_bits(first: Float64Array, second: Float64Array) -> float:
    """Return the Jensen-Shannon divergence of histograms `first` and `second`; NaN
    if one is empty.
    """
    return float(jensenshannon(first, second, 2) ** 2) if first.any() and second.any() else np.nan


def compute_divergences_bits(
    recorded: Sequence[Tracks], simulated: Sequence[Tracks]
) -> dict[str, float]:
    """Return the Jensen-Shannon divergence of `recorded` and `simulated` for each quantity."""
    first, second = compute_histograms(recorded), compute_histograms(simulated)
    return {name: compute_divergence_bits(first[name], second[name]) for name in HISTOGRAM_RANGES}


def find_overlapping_pairs(agents: RecordArray) -> Int64Array:
    """Return the index pairs [N, 2] of the `agents` whose footprints overlap."""
    if len(agents) < 2:
        return np.zeros((0, 2), int)
    diagonal_m = np.hypot(*agents["size"][:, :2].T).max()
    pairs = cKDTree(agents["position"][:, :2]).query_pairs(diagonal_m, output_type="ndarray")
    first, second = (make_boxes(agents[indices]) for indices in pairs.T)
    offsets_m = project_onto_axes(first, second, second[0] - first[0], second[1] - first[1])
    return np.asarray(pairs[(np.abs(offsets_m) < compute_axis_reaches(first, second)).all(axis=0)])


def find_colliding_ids(rows: RecordArray) -> set[int]:
    """Return the ids of the agents in `rows` that overlap another at any stamp."""
    return {
        int(n)
        for agents in split_by_stamp(rows)
        for n in agents["id"][find_overlapping_pairs(agents)].ravel()
    }


def compute_longest_standstill_s(track: RecordArray, excused: BoolArray | None = None) -> float:
    """Return the longest time that `track` stays within `STUCK_WITHIN_M` of one position.

    Rows in the mask `excused` do not count.
    """
    spans_s = np.diff(track["stamp_ns"], prepend=track["stamp_ns"][0]) / SECOND_NS
    spans_s = spans_s if excused is None else spans_s * ~excused
    anchor, standstill_s, longest_s = complex(np.inf), 0.0, 0.0
    for position, span_s in zip(
        (track["position"] @ (1, 1j, 0)).tolist(), spans_s.tolist(), strict=True
    ):
        anchor, standstill_s = (
            (anchor, standstill_s + span_s)
            if abs(position - anchor) < STUCK_WITHIN_M
            else (position, 0)
        )
        longest_s = max(longest_s, standstill_s)
    return longest_s
