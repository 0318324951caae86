"""An experiment's size, and its results over the seeds."""

import json
import statistics
from dataclasses import dataclass, field
from importlib.metadata import version

from pydantic import Field

from aads_ros.datasets.manifest import get_versions
from aads_ros.files import Settings

Scores = dict[str, float]  # by metric
STORED_DECIMALS = 4


class ExperimentSize(Settings):
    """How much work an experiment does."""

    seeds: int = Field(ge=1, le=100)
    steps: int = Field(ge=1)  # of each training
    simulated: int = Field(ge=1, le=100_000)  # frames, or runs of traffic


def _format_mean(values: list[float], decimals: int) -> str:
    """Format the mean of `values` to `decimals`, with the standard deviation if there are two."""
    mean = f"{statistics.mean(values):.{decimals}f}"
    return f"{mean} ± {statistics.stdev(values):.{decimals}f}" if values[1:] else mean


@dataclass
class ExperimentReport:
    """`scores[training set][metric]` lists a value for each seed. `summary` describes the data."""

    experiment: str
    size: ExperimentSize
    summary: dict[str, str] = field(default_factory=dict)
    table_decimals: int = 1
    scores: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def add_scores(self, training_set: str, scores: Scores) -> None:
        """Append the `scores` of one more seed to those of `training_set`."""
        for metric, value in scores.items():
            values = self.scores.setdefault(training_set, {}).setdefault(metric, [])
            values.append(round(value, STORED_DECIMALS))

    def __str__(self) -> str:
        """Return the summary, and a Markdown table of the means and standard deviations."""
        metrics = list(next(iter(self.scores.values())))
        rows = [["trained on", *metrics], ["---"] * (len(metrics) + 1)]
        for name, scores in self.scores.items():
            rows.append([name, *(_format_mean(scores[m], self.table_decimals) for m in metrics)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
        return "\n".join([*(f"{name}: {text}" for name, text in self.summary.items()), "", *table])

    def format_json(self) -> str:
        """Return the report as JSON, with every seed's scores and the software's versions."""
        values = {"experiment": self.experiment, **self.size.model_dump(), "facts": self.summary}
        values |= {"scores": self.scores, "versions": get_versions() | {"torch": version("torch")}}
        return json.dumps(values, indent=1) + "\n"
