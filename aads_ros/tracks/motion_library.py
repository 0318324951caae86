"""The library of recorded motion states from which simulated agents choose their velocities."""

from collections.abc import Iterable

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.tracks.classes import MotionClass
from aads_ros.tracks.motion import MOTION, compute_cruise_speeds, extract_motion_runs
from aads_ros.tracks.statistics import read_built_in_statistics
from aads_ros.tracks.table import Tracks

# `next` is the state that the same agent had one tick later, or -1. A state that is not
# `recorded` comes from the built-in table.
MOTION_STATE = np.dtype([*MOTION.descr, ("next", "i4"), ("recorded", "?")], align=True)
SPEED_BIN_COUNT = 160
SPEED_BIN_WIDTH_MPS = (0.25, 0.25, 0.1)  # by `MotionClass`
MIN_STATES_PER_BIN = 30
MIN_RECORDED_RUNS = 20  # with fewer of a class, the built-in table is mixed in


class MotionLibrary:
    """MOTION_STATE records `states`, sorted by class, speed bin and acceleration.

    `speed_bins[motion_class, speed // SPEED_BIN_WIDTH_MPS[motion_class]]` is the index range of the
    nearest bin with enough states. `cruise_mps[motion_class]` are samples of the desired speed.
    """

    def __init__(self, recordings: Iterable[Tracks] = ()) -> None:
        """Index the motion in `recordings`, adding synthetic runs for classes that have too few."""
        runs, statistics = extract_motion_runs(recordings), read_built_in_statistics()
        self.cruise_mps: list[Float64Array] = []
        recorded: list[bool] = []
        for motion_class in MotionClass:
            recorded += [True] * len(runs[motion_class])
            cruise_mps = compute_cruise_speeds(runs[motion_class])
            missing_count = MIN_RECORDED_RUNS - len(runs[motion_class])
            if missing_count > 0:
                cruise_mps = np.append(
                    cruise_mps,
                    statistics.get_class(motion_class).sample_cruise_speeds(missing_count),
                )
                synthetic = statistics.get_class(motion_class).synthesize_runs()
                runs[motion_class] += synthetic
                recorded += [False] * len(synthetic)
            self.cruise_mps.append(cruise_mps)
        all_runs = [run for motion_class in MotionClass for run in runs[motion_class]]
        motion, lengths = np.concatenate(all_runs), [len(run) for run in all_runs]
        motion_classes = np.repeat(
            [motion_class for motion_class in MotionClass for _ in runs[motion_class]], lengths
        )
        bin_indices = np.minimum(
            motion["speed_mps"] // np.take(SPEED_BIN_WIDTH_MPS, motion_classes), SPEED_BIN_COUNT - 1
        )
        bin_indices = motion_classes * SPEED_BIN_COUNT + bin_indices.astype(int)
        order = np.lexsort((motion["acceleration_mps2"], bin_indices))
        following = np.roll(np.argsort(order), -1)
        following[np.cumsum(lengths) - 1] = -1
        self.states = np.zeros(len(motion), MOTION_STATE)
        for name in MOTION.names or ():
            self.states[name] = motion[name][order]
        self.states["recorded"] = np.repeat(recorded, lengths)[order]
        self.states["next"] = following[order]
        counts = np.bincount(bin_indices, minlength=len(MotionClass) * SPEED_BIN_COUNT)
        spans = np.column_stack([np.cumsum(counts) - counts, np.cumsum(counts)])
        self.speed_bins = np.zeros((len(MotionClass), SPEED_BIN_COUNT, 2), np.int64)
        for motion_class, bin_counts in zip(
            MotionClass, counts.reshape(len(MotionClass), SPEED_BIN_COUNT), strict=True
        ):
            filled_bins = np.flatnonzero(
                bin_counts >= min(MIN_STATES_PER_BIN, int(bin_counts.max()))
            )
            nearest = np.abs(np.arange(SPEED_BIN_COUNT)[:, None] - filled_bins).argmin(axis=1)
            self.speed_bins[motion_class] = spans[
                motion_class * SPEED_BIN_COUNT + filled_bins[nearest]
            ]
