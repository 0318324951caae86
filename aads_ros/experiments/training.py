"""The training loop that the experiments share, repeated over training sets and seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from aads_ros.captures.model import Progress
from aads_ros.experiments.report import ExperimentReport, Scores
from aads_ros.kernels import get_thread_count

type Pools[Example] = Sequence[Sequence[Example]]  # each fills an equal part of every batch
REAL, SIMULATED = "real", "simulated"
SUBSET_STRIDE = 10
WARM_UP_FRACTION = 0.1  # of the steps
WEIGHT_DECAY, MAX_GRADIENT_NORM = 0.05, 2.0


@dataclass(frozen=True)
class Trainer[Network: torch.nn.Module, Example]:
    """A network and its hyperparameters, which are the same for every training set."""

    make_network: Callable[[], Network]
    compute_loss: Callable[[Network, list[Example], np.random.Generator], torch.Tensor]
    batch_size: int
    learning_rate: float

    def train_network(self, pools: Pools[Example], step_count: int, seed: int) -> Network:
        """Train on `pools` for `step_count` AdamW steps, with linear warm-up and decay.

        `seed` determines the initial weights, the batches and the augmentation.
        """
        generator = np.random.default_rng(seed)
        torch.manual_seed(seed)
        network = self.make_network()
        weights, size = list(network.parameters()), self.batch_size // len(pools)
        optimizer = torch.optim.AdamW(
            weights, self.learning_rate, weight_decay=WEIGHT_DECAY, fused=True
        )
        for fraction in (np.arange(step_count) + 0.5) / step_count:
            factor = min(fraction / WARM_UP_FRACTION, (1 - fraction) / (1 - WARM_UP_FRACTION))
            optimizer.param_groups[0]["lr"] = float(self.learning_rate * factor)
            batch = [pool[i] for pool in pools for i in generator.integers(len(pool), size=size)]
            optimizer.zero_grad()
            torch.autograd.backward(self.compute_loss(network, batch, generator))
            torch.nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM, foreach=True)
            optimizer.step()
        return network.eval()


def select_subset[Frame](frames: Sequence[Frame], seed: int) -> list[Frame]:
    """Return every tenth of `frames`, from an offset drawn with `seed`."""
    offset = int(np.random.default_rng(seed).integers(min(SUBSET_STRIDE, len(frames))))
    return list(frames[offset::SUBSET_STRIDE])


def make_training_sets[Example](
    real: Sequence[Example], real_subset: Sequence[Example], simulated: Sequence[Example]
) -> dict[str, Pools[Example]]:
    """Return by name the mixtures of `real`, `real_subset` and `simulated` to compare."""
    return {
        f"{REAL}, a tenth": [real_subset],
        REAL: [real],
        SIMULATED: [simulated],
        f"{SIMULATED} + a tenth of the {REAL}": [simulated, real_subset],
        f"{SIMULATED} + {REAL}": [simulated, real],
    }


def compare_training_sets[Network: torch.nn.Module, Example](
    report: ExperimentReport,
    trainer: Trainer[Network, Example],
    get_training_sets: Callable[[int], dict[str, Pools[Example]]],
    score_network: Callable[[Network], Scores],
    progress: Progress,
) -> None:
    """Train on each of `get_training_sets(seed)`, and add `score_network`'s result to `report`."""
    torch.set_num_threads(get_thread_count())
    for seed in range(report.size.seeds):
        sets = get_training_sets(seed)
        for index, (name, pools) in enumerate(sets.items()):
            progress("Training", seed * len(sets) + index, report.size.seeds * len(sets))
            network = trainer.train_network(pools, report.size.steps, seed)
            with torch.inference_mode():
                report.add_scores(name, score_network(network))
    progress("Training", 1, 1)
