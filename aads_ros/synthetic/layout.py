"""The layout of the street. It runs along x, on z = 0; the ego's lane is centred on y = 0."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from aads_ros.arrays import RecordArray
from aads_ros.labels import AGENT, Category
from aads_ros.synthetic.solids import SOLID, SolidMaterial

LANE_WIDTH_M = 3.5
CENTRE_Y_M = LANE_WIDTH_M / 2  # the dashed line; the rest is symmetric about it
KERB_M = 5.8  # from the centre: a lane and a parking strip
KERB_HEIGHT_M = 0.13
FRONTAGE_M = 9.3  # from the centre to the far edge of the pavement
FIRST_CROSSING_X_M = 26.0
CROSSING_EVERY_M = 160.0
CROSSING_WIDTH_M = 4.0
MARGIN_M = 90.0  # the street goes on this far beyond both ends of the drive

_BALL, _COLUMN, _AXLE = (1, 1, 1), (1, 1, 0), (1, 0, 1)
_WALLS = [(0.62, 0.5, 0.36), (0.42, 0.17, 0.11), (0.66, 0.63, 0.56), (0.36, 0.42, 0.46)]
_WALLS += [(0.58, 0.4, 0.2), (0.3, 0.2, 0.15), (0.48, 0.52, 0.4)]
_PAINTS = [(0.45, 0.03, 0.03), (0.04, 0.1, 0.35), (0.7, 0.7, 0.7), (0.04, 0.04, 0.05)]
_PAINTS += [(0.3, 0.32, 0.35), (0.05, 0.2, 0.12)]


def _make_solid(
    floor_center: ArrayLike,
    size: ArrayLike,
    material: SolidMaterial,
    color: ArrayLike,
    category: int = Category.STRUCTURE,
    shape: ArrayLike = (0, 0, 0),
    taper: ArrayLike = (0, 0),
) -> RecordArray:
    """One `SOLID` record of `size` [3] in metres, standing on `floor_center` [3]."""
    size = np.asarray(size, float)
    low = np.subtract(floor_center, (size[0] / 2, size[1] / 2, 0))
    return np.array([(low, low + size, shape, taper, color, material, category, 0)], SOLID)


def _sample_positions(
    rng: np.random.Generator, end_m: float, min_spacing_m: float, max_spacing_m: float
) -> Iterator[float]:
    """Random x positions up to `end_m`, from `min_spacing_m` to `max_spacing_m` apart."""
    x = -MARGIN_M
    while (x := x + rng.uniform(min_spacing_m, max_spacing_m)) < end_m:
        yield x


def _generate_buildings(rng: np.random.Generator, side: int, end_m: float) -> Iterator[RecordArray]:
    """Houses, roofs and walls up to `end_m` on one `side` (1 is left, -1 right)."""
    x = -MARGIN_M
    while x < end_m:
        length, depth = 3.0 * int(rng.integers(3, 7)), 12.0
        height = 3.0 * int(rng.integers(2, 5)) + 0.6
        y = CENTRE_Y_M + side * (FRONTAGE_M + rng.uniform(0, 2.5) + depth / 2)
        color = rng.choice(_WALLS) * rng.uniform(0.85, 1.1)
        yield _make_solid(
            (x + length / 2, y, 0), (length, depth, height), SolidMaterial.FACADE, color
        )
        roof = (length + 0.5, depth + 0.5, rng.uniform(1.0, 3.5))
        tiles = (0.2, 0.09, 0.06) if rng.random() < 0.6 else (0.1, 0.1, 0.11)
        yield _make_solid(
            (x + length / 2, y, height), roof, SolidMaterial.ROUGH, tiles, taper=(0.3, 0.95)
        )
        gap = float(rng.choice([0.6, 4.0, 8.0]))
        wall = (x + length + gap / 2, y - side * depth / 4, 0)
        yield _make_solid(wall, (gap, 0.3, 2.0), SolidMaterial.PAVING, (0.4, 0.3, 0.24))
        x += length + gap


def _generate_trees(rng: np.random.Generator, side: int, end_m: float) -> Iterator[RecordArray]:
    """Trunks and crowns up to `end_m` on one `side` (1 is left, -1 right)."""
    plant = Category.VEGETATION
    for x in _sample_positions(rng, end_m, 13, 26):
        y, trunk_m = CENTRE_Y_M + side * (KERB_M + 1.1), rng.uniform(2.8, 3.6)
        bark = (0.14, 0.1, 0.07)
        yield _make_solid(
            (x, y, 0), (0.36, 0.36, trunk_m + 1), SolidMaterial.ROUGH, bark, plant, _COLUMN
        )
        green = np.array((0.1, 0.22, 0.05)) * rng.uniform(0.7, 1.3, 3)
        for _ in range(6):
            floor_center = np.array((x, y, trunk_m)) + rng.uniform(
                (-1.1, -0.9, -0.2), (1.1, 0.9, 1.6)
            )
            yield _make_solid(
                floor_center, rng.uniform(1.7, 2.7, 3), SolidMaterial.FOLIAGE, green, plant, _BALL
            )


def _generate_poles(rng: np.random.Generator, side: int, end_m: float) -> Iterator[RecordArray]:
    """Street lamps and signs up to `end_m` on one `side` (1 is left, -1 right)."""
    steel = (0.25, 0.27, 0.28)
    for x in _sample_positions(rng, end_m, 20, 28):
        y = CENTRE_Y_M + side * (KERB_M + 0.45)
        yield _make_solid((x, y, 0), (0.16, 0.16, 6.5), SolidMaterial.ROUGH, steel, shape=_COLUMN)
        yield _make_solid((x, y - side * 0.6, 6.4), (0.25, 1.4, 0.14), SolidMaterial.ROUGH, steel)
        if rng.random() < 0.5:
            sign = (0.05, 0.15, 0.55) if rng.random() < 0.5 else (0.7, 0.55, 0.05)
            yield _make_solid(
                (x, y, 2.3), (0.2, 0.6, 0.6), SolidMaterial.ROUGH, sign, shape=(0, 1, 1)
            )


def _make_agent(
    category: Category,
    position: ArrayLike,
    size: ArrayLike,
    heading: int,
    speed_mps: float,
) -> RecordArray:
    """One `AGENT` record at `position` that moves along x in the direction `heading` (1 or -1)."""
    agent = np.zeros(1, AGENT)
    agent["category"], agent["position"], agent["size"] = category, position, size
    agent["rpy_rad"][:, 2], agent["velocity"][:, 0] = np.arccos(heading), heading * speed_mps
    agent["background"] = speed_mps == 0
    return agent


def _make_car(
    rng: np.random.Generator, x: float, y: float, heading: int, speed_mps: float
) -> tuple[RecordArray, RecordArray]:
    """The `AGENT` record and the solids of a random car at (`x`, `y`)."""
    length, width, height = size = rng.uniform((4.0, 1.7, 1.4), (4.7, 1.85, 1.6))
    color, car, waist_m = rng.choice(_PAINTS), Category.CAR, 0.6 * height
    body = (length, width - 0.02, waist_m - 0.22)
    cabin = (0.68 * length, 0.93 * width, height - waist_m)
    parts = [
        _make_solid((x, y, 0.22), body, SolidMaterial.PAINT, color, car, taper=(0.04, 0.04)),
        _make_solid(
            (x - heading * 0.4, y, waist_m),
            cabin,
            SolidMaterial.CABIN,
            color,
            car,
            taper=(0.42, 0.2),
        ),
    ]
    for along in (-0.31 * length, 0.31 * length):
        for across in (0.11 - width / 2, width / 2 - 0.11):
            floor_center, tyre = (x + along, y + across, 0), (0.02, 0.02, 0.02)
            parts.append(
                _make_solid(floor_center, (0.64, 0.22, 0.64), SolidMaterial.WHEEL, tyre, car, _AXLE)
            )
    return _make_agent(car, (x, y, 0), size, heading, speed_mps), np.concatenate(parts)


def _make_pedestrian(
    rng: np.random.Generator, x: float, y: float
) -> tuple[RecordArray, RecordArray]:
    """The `AGENT` record and the solids of a pedestrian at (`x`, `y`) on the pavement."""
    kind, z = Category.PEDESTRIAN, KERB_HEIGHT_M
    parts = [
        _make_solid(
            (x, y, z), (0.3, 0.36, 0.9), SolidMaterial.ROUGH, (0.03, 0.04, 0.1), kind, _COLUMN
        ),
        _make_solid(
            (x, y, z + 0.9),
            (0.34, 0.5, 0.6),
            SolidMaterial.ROUGH,
            rng.choice(_PAINTS),
            kind,
            _COLUMN,
        ),
        _make_solid(
            (x, y, z + 1.49), (0.21, 0.19, 0.26), SolidMaterial.ROUGH, (0.5, 0.3, 0.2), kind, _BALL
        ),
    ]
    return _make_agent(kind, (x, y, z), (0.5, 0.55, 1.75), 1, 1.4), np.concatenate(parts)


def generate_static_solids(length_m: float, seed: int) -> RecordArray:
    """The solids other than road users. For one `seed`, `length_m` only extends the street."""
    end_m, center_m = length_m + MARGIN_M, length_m / 2
    span_m = length_m + 2 * MARGIN_M
    land = (span_m + 400, 400, 1)
    parts = [
        _make_solid(
            (center_m, 0, -1), land, SolidMaterial.TERRAIN, (0.1, 0.1, 0.105), Category.ROAD
        )
    ]
    for index, side in enumerate((-1, 1)):
        floor_center = (center_m, CENTRE_Y_M + side * (KERB_M + FRONTAGE_M) / 2, 0)
        size = (span_m, FRONTAGE_M - KERB_M, KERB_HEIGHT_M)
        parts.append(
            _make_solid(
                floor_center, size, SolidMaterial.PAVING, (0.3, 0.29, 0.27), Category.GROUND
            )
        )
        across = (center_m + side * (span_m / 2 + 6), CENTRE_Y_M, 0)
        parts.append(_make_solid(across, (12, 48, 12.6), SolidMaterial.FACADE, _WALLS[index]))
        for kind, generate_solids in enumerate(
            (_generate_buildings, _generate_trees, _generate_poles)
        ):
            parts.extend(generate_solids(np.random.default_rng((seed, index, kind)), side, end_m))
    return np.concatenate(parts)


def generate_road_users(
    length_m: float, seed: int, movers: int, speed_mps: float
) -> list[tuple[RecordArray, RecordArray]]:
    """The `AGENT` record at time 0 and the solids of `movers` road users and each parked car.

    Moving ones alternate: an oncoming car, a car ahead of an ego at `speed_mps`, a pedestrian.
    """
    rng = np.random.default_rng((seed, 2))
    users = []
    for index in range(movers):
        round_index, kind = divmod(index, 3)
        if kind == 0:
            users.append(_make_car(rng, 24.0 + 45 * round_index, LANE_WIDTH_M, -1, 7.0))
        elif kind == 1:
            users.append(_make_car(rng, 16.0 + 25 * round_index, 0.0, 1, speed_mps + 1))
        else:
            users.append(_make_pedestrian(rng, 14.0 + 30 * round_index, CENTRE_Y_M - KERB_M - 2.2))
    for index, side in enumerate((-1, 1)):
        rng = np.random.default_rng((seed, index, 3))
        for x in _sample_positions(rng, length_m + MARGIN_M - 3, 6, 19):
            if abs((x - FIRST_CROSSING_X_M + 7) % CROSSING_EVERY_M - 7) > 7:
                users.append(_make_car(rng, x, CENTRE_Y_M + side * (KERB_M - 1.1), -side, 0.0))
    for agent_id, (agent, solids) in enumerate(users, 1):
        agent["id"] = solids["instance"] = agent_id
    return users
