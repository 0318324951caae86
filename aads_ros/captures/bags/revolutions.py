"""Merge the clouds of a driver that publishes each revolution in several parts."""

from dataclasses import replace

import numpy as np

from aads_ros.arrays import Float64Array, RecordArray
from aads_ros.captures.bags.cloud_sources import CloudSource
from aads_ros.captures.cloud_layout import (
    TIME_FIELDS,
    CloudLayout,
    compute_sweep_fraction,
    extract_returns,
    make_records,
)
from aads_ros.captures.model import estimate_period_s, make_timing
from aads_ros.captures.options import SWEEP_FRACTIONS, ReadOptions
from aads_ros.geometry import SECOND_NS

PROBE_CLOUD_COUNT = 9
MIN_PROBE_POINT_COUNT = 50
# These are in revolutions.
MAX_PARTIAL_ARC = 0.87
ARC_MARGIN = 0.04  # by which the beams' azimuth offsets, or missing returns, change a cloud's arc
MIN_ADVANCE = 0.005
INTEGER_TOLERANCE = 0.03  # relative; a count of parts that is this close to an integer is one
DIRECTION_LAG = 128  # points; a multiple of the usual beam counts


def _compute_fractions(source: CloudSource, records: RecordArray) -> Float64Array:
    """Return the clockwise azimuths [M] in revolutions of the returns in `records` of `source`."""
    return compute_sweep_fraction(extract_returns(source.topic.source, records)[1]).astype(float)


def _measure_arc(fractions: Float64Array) -> tuple[float, float]:
    """Return the start and the length of the shortest arc that contains all `fractions` [N]."""
    ordered = np.sort(fractions)
    gaps = np.diff(ordered, append=ordered[0] + 1)
    return float(ordered[(gaps.argmax() + 1) % len(gaps)]), float(1 - gaps.max())


def _estimate_advance(probes: list[Float64Array]) -> float | None:
    """Return the clockwise revolutions from each of the consecutive clouds `probes` to the next.

    Returns None for whole revolutions, and for a field of view that is the same in every cloud.
    """
    starts, lengths = np.array([_measure_arc(fractions) for fractions in probes]).T
    if (length := np.median(lengths)) > MAX_PARTIAL_ARC:
        return None
    clockwise = np.diff(starts + lengths / 2) % 1
    lag = min(DIRECTION_LAG, len(probes[0]) // 4)
    order_sign = np.median((probes[0][lag:] - probes[0][:-lag] + 0.5) % 1 - 0.5)
    for sign in (1, -1) if order_sign >= 0 else (-1, 1):  # for half revolutions, both would fit
        advances = sign * clockwise % 1
        fits = (np.abs(advances - length) < ARC_MARGIN) & (advances > max(length / 4, MIN_ADVANCE))
        if fits.mean() > 0.5:
            return sign * float(advances[fits].mean())
    return None


def merge_partial_revolutions(source: CloudSource, options: ReadOptions) -> CloudSource:
    """Return `source` with one cloud per revolution; `options` say what its stamps mark."""
    first = max((len(source.stamps_ns) - PROBE_CLOUD_COUNT) // 2, 0)
    clouds = [source.read_cloud(int(source.stamps_ns[first]))]
    probes = [_compute_fractions(source, clouds[0][1])]
    if len(probes[0]) >= MIN_PROBE_POINT_COUNT and _measure_arc(probes[0])[1] > 1 - ARC_MARGIN:
        return source
    clouds += map(
        source.read_cloud, source.stamps_ns[first + 1 :][: PROBE_CLOUD_COUNT - 1].tolist()
    )
    probes = [_compute_fractions(source, records) for _, records in clouds]
    probes = [fractions for fractions in probes if len(fractions) >= MIN_PROBE_POINT_COUNT]
    if len(probes) < 2 or (advance := _estimate_advance(probes)) is None:
        return source
    part_count = 1 / abs(advance)
    if abs(part_count - round(part_count)) < INTEGER_TOLERANCE * part_count:
        part_count = round(part_count)
    timing = make_timing(source.stamps_ns)
    period_s = estimate_period_s(timing)
    layout = CloudLayout.from_samples(source.topic.source, clouds, period_s, options)
    start_s = layout.start_s if layout.time else -SWEEP_FRACTIONS[options.sweep_stamp] * period_s

    def read_part(part: int) -> tuple[RecordArray, Float64Array]:
        """Return the valid records [M] of the cloud `part`, and their times [M] after its start."""
        stamp_ns, records = source.read_cloud(int(timing["stamp_ns"][part]))
        records = records[extract_returns(source.topic.source, records)[0]]
        if not len(records):
            return records, np.zeros(0)
        if layout.time:
            return records, layout.compute_point_times_s(stamp_ns, records) - start_s
        fractions = np.sign(advance) * _compute_fractions(source, records) % 1
        return records, (fractions - _measure_arc(fractions)[0]) % 1 * part_count * period_s

    # Revolution n holds the parts from n * part_count up to the next revolution's.
    bounds = np.arange(int(len(timing) / part_count) + 1) * part_count
    revolutions = {}
    for begin, end in zip(bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
        parts = timing[int(begin) : int(np.ceil(end))]
        if parts["present"].any():
            offset_s = start_s + begin % 1 * period_s
            stamp_ns = int(parts["stamp_ns"][0]) + round(offset_s * SECOND_NS)
            revolutions[stamp_ns] = (begin, end, parts[parts["present"]])
    if not revolutions:
        return source

    def read_records(stamp_ns: int) -> RecordArray:
        """Concatenate the parts of the revolution at `stamp_ns`, with times that count from it."""
        begin, end, parts = revolutions[stamp_ns]
        pieces = []
        for part, part_stamp_ns in parts[["number", "stamp_ns"]].tolist():
            records, time_s = read_part(part)
            position = part + (time_s / period_s).clip(0, 1 - 1e-6)
            columns = {n: records[n] for n in records.dtype.names or () if n not in TIME_FIELDS}
            columns["time"] = time_s + start_s + (part_stamp_ns - stamp_ns) / SECOND_NS
            pieces.append(make_records(columns)[(position >= begin) & (position < end)])
        return np.concatenate(pieces)

    note = f"each revolution is merged from {part_count:.3g} messages"
    return replace(
        source,
        stamps_ns=np.array(list(revolutions), np.int64),
        read_records=read_records,
        notes=(*source.notes, note),
    )
