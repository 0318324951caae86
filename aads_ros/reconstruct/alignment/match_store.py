"""The feature matches of a whole drive, kept on disk so that memory does not grow with it."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from aads_ros.arrays import RecordArray
from aads_ros.reconstruct.alignment.feature_matching import Matches
from aads_ros.reconstruct.runtime.scratch_layers import FEATURE_MATCHES
from aads_ros.scene.array_store import ArrayStore

type ViewPair = tuple[int, int]  # the indices of the source and the target


class MatchStore(Mapping[ViewPair, Matches]):
    """Matches by their pair of views, stored in `arrays`. They are fastest to read in order."""

    def __init__(self, arrays: ArrayStore) -> None:
        self._arrays = arrays
        self._row_ranges: dict[int, dict[int, slice]] = {}
        self._get_records = lru_cache(maxsize=1)(self._read_records)

    def add_matches(self, source: int, matches_by_target: Mapping[int, Matches]) -> None:
        """Store the `matches_by_target` of the view `source`. Threads may add different sources."""
        if not matches_by_target:
            return
        columns = Matches(*map(np.concatenate, zip(*matches_by_target.values(), strict=True)))
        fields = columns._asdict()
        records = np.empty(
            len(columns.rays), [(n, c.dtype, c.shape[1:]) for n, c in fields.items()]
        )
        for name, column in fields.items():
            records[name] = column
        self._arrays.save(FEATURE_MATCHES.at(source), records)
        ends = np.cumsum([0, *(len(matches.rays) for matches in matches_by_target.values())])
        self._row_ranges[source] = {
            target: slice(*ends[index : index + 2])
            for index, target in enumerate(matches_by_target)
        }

    def _read_records(self, source: int) -> RecordArray:
        """All matches of the view `source`."""
        return self._arrays.read(FEATURE_MATCHES.at(source))

    def __getitem__(self, pair: ViewPair) -> Matches:
        rows, records = self._row_ranges[pair[0]][pair[1]], self._get_records(pair[0])
        return Matches(*(records[name][rows].copy() for name in Matches._fields))

    def __iter__(self) -> Iterator[ViewPair]:
        ranges = self._row_ranges
        return ((source, target) for source in sorted(ranges) for target in ranges[source])

    def __len__(self) -> int:
        return sum(map(len, self._row_ranges.values()))
