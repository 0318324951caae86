"""Motion statistics of each class, which supplement a small set of recorded tracks."""

from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr

from aads_ros.arrays import Float64Array, FloatArray, RecordArray
from aads_ros.errors import AadsError
from aads_ros.files import CONFIG_DIRECTORY, Settings, read_settings
from aads_ros.tracks.classes import MotionClass
from aads_ros.tracks.motion import MOTION, TICK_S, compute_cruise_speeds

BUILT_IN_PATH = CONFIG_DIRECTORY / "motion/statistics.yaml"
QUANTILES = (0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995)
BAND_COUNT = 5
LAG_TICKS = 5
RUN_TICKS, RUNS_PER_BAND = 100, 40
MAX_SPEED_QUANTILE = 0.995
MIN_CORRELATION = 0.05
MAX_CORRELATION = 0.98
MIN_CRUISE_QUANTILE = 0.05
MAX_CRUISE_QUANTILE = 0.95


class SpeedBand(Settings):
    """The states within one range of speed. Tuples hold the `QUANTILES`."""

    speed_mps: tuple[float, float]
    acceleration_mps2: tuple[float, ...]
    swerve_rad: tuple[float, ...]


class ClassStatistics(Settings):
    """The motion statistics of one `MotionClass`."""

    runs: int
    cruise_mps: tuple[float, ...]
    persistence_s: float  # the width of the blur that gives noise the accelerations' correlation
    bands: tuple[SpeedBand, ...]

    @classmethod
    def fit(cls, runs: list[RecordArray]) -> "ClassStatistics":
        """Return the statistics of the MOTION arrays `runs`."""
        states = np.concatenate(runs)
        edges = np.quantile(
            states["speed_mps"].astype(float), np.linspace(0, MAX_SPEED_QUANTILE, BAND_COUNT + 1)
        )
        bands = []
        for low, high in pairwise(edges):
            band_states = states[(states["speed_mps"] >= low) & (states["speed_mps"] <= high)]
            spread = {
                name: _compute_quantiles(band_states[name])
                for name in ("acceleration_mps2", "swerve_rad")
            }
            bands.append(SpeedBand(speed_mps=(round(low, 2), round(high, 2)), **spread))
        changes = [run["acceleration_mps2"] for run in runs]
        early = np.concatenate([change[:-LAG_TICKS] for change in changes])
        late = np.concatenate([change[LAG_TICKS:] for change in changes])
        correlation = np.clip(
            early @ late / max(early @ early, 1e-9), MIN_CORRELATION, MAX_CORRELATION
        )
        return cls(
            runs=len(runs),
            cruise_mps=_compute_quantiles(compute_cruise_speeds(runs)),
            persistence_s=round(float(LAG_TICKS * TICK_S / np.sqrt(-4 * np.log(correlation))), 2),
            bands=tuple(bands),
        )

    def synthesize_runs(self) -> list[RecordArray]:
        """Return deterministic MOTION runs with the statistics of `bands`, from blurred noise."""
        generator, runs = np.random.default_rng(0), []
        for band in self.bands:
            for speed_mps in np.linspace(*band.speed_mps, RUNS_PER_BAND):
                run = np.zeros(RUN_TICKS, MOTION)
                for name in ("acceleration_mps2", "swerve_rad"):
                    noise = generator.normal(size=RUN_TICKS)
                    noise = gaussian_filter1d(noise, self.persistence_s / TICK_S)
                    run[name] = np.interp(ndtr(noise / noise.std()), QUANTILES, getattr(band, name))
                change_mps = (
                    np.cumsum(run["acceleration_mps2"] - run["acceleration_mps2"].mean()) * TICK_S
                )
                run["speed_mps"] = np.abs(speed_mps + change_mps - change_mps.mean())
                runs.append(run)
        return runs

    def sample_cruise_speeds(self, count: int) -> Float64Array:
        """Return `count` evenly spaced quantiles of `cruise_mps`, without its tails."""
        return np.asarray(
            np.interp(
                np.linspace(MIN_CRUISE_QUANTILE, MAX_CRUISE_QUANTILE, count),
                QUANTILES,
                self.cruise_mps,
            )
        )


def _compute_quantiles(values: FloatArray) -> tuple[float, ...]:
    """Return the `QUANTILES` of `values`, rounded to two decimals."""
    return tuple(round(float(value), 2) for value in np.quantile(values, QUANTILES))


class MotionStatistics(Settings):
    """The statistics of every class, and the `credit` for their source data."""

    credit: str
    vehicle: ClassStatistics
    cyclist: ClassStatistics
    pedestrian: ClassStatistics

    @classmethod
    def fit(cls, runs: dict[MotionClass, list[RecordArray]], credit: str) -> "MotionStatistics":
        """Return the statistics of `runs`, which must hold every class, attributed to `credit`."""
        for motion_class in MotionClass:
            if not runs[motion_class]:
                raise AadsError(f"the tracks hold no moving {motion_class.name.lower()}")
        return cls(
            credit=credit, **{g.name.lower(): ClassStatistics.fit(runs[g]) for g in MotionClass}
        )

    def get_class(self, motion_class: MotionClass) -> ClassStatistics:
        """Return the statistics of `motion_class`."""
        return (self.vehicle, self.cyclist, self.pedestrian)[motion_class]


def read_built_in_statistics() -> MotionStatistics:
    """Read the statistics that ship with the package, at `BUILT_IN_PATH`."""
    return read_settings(MotionStatistics, BUILT_IN_PATH)
