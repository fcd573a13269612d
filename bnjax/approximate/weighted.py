"""Independent samples with weights: what rejection, likelihood weighting and importance share."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from bnjax.approximate.chains import Chains, Launch, Shape
from bnjax.approximate.kernel import Weighing
from bnjax.approximate.request import Request
from bnjax.approximate.streams import CHAINS_A_REPLICATE, REPLICATES
from bnjax.approximate.tally import Estimate, Floats, Tally, with_unseen
from bnjax.executor.devices import profile_of
from bnjax.model.approximation import Problem

_CHAINS = REPLICATES * CHAINS_A_REPLICATE
SHAPE = Shape(_CHAINS, _CHAINS, REPLICATES)

_LEAST_EFFECTIVE_SAMPLES = 50
_MOST_SHARE = 0.05
_DISAGREEING_ERRORS = 4
_ROUNDING = 1e-6


class WeightedRun:
    """Samples by a schedule. Each weight lacks the factor e^``log_constants`` of its case."""

    def __init__(
        self,
        request: Request,
        chains: Chains,
        schedule: NDArray[np.uint32],
        weighing: Weighing,
        log_constants: Floats,
    ) -> None:
        self._request = request
        self._chains = chains
        self._schedule = schedule
        self._weighing = weighing
        self._log_constants = log_constants
        self._taken = self._sweeps = 0
        self._tally: Tally | None = None

    def advance(self, goal: int) -> Iterator[int]:
        """Sample up to a total, on every core. How many there are does not change the answer."""
        size, threads = self._chains.launch_samples, profile_of(self._request.model.device).threads
        with ThreadPoolExecutor(threads, "bnjax") as pool:
            while self._taken < goal:
                counts = [
                    min(size, goal - n) for n in range(self._taken, goal, size)[: 2 * threads]
                ]
                sweeps = self._sweeps + np.cumsum([0, *(-(-n // SHAPE.chains) for n in counts)])
                each = pool.map if len(counts) > 1 else map
                for launch in each(self._launch, counts, sweeps.tolist()):
                    self._tally = self._request.tally_of(launch, SHAPE).plus(self._tally)
                self._taken, self._sweeps = self._taken + sum(counts), int(sweeps[-1])
                yield self._taken

    def estimate(self) -> Estimate:
        """Return the answer so far, refused where too few samples carry the weight."""
        tally = self._tally
        assert tally is not None
        (means, variances), heaviest = tally.ratios(), 1 / tally.total
        log_mean, log_errors = tally.log_mean(self._taken)
        effective = tally.effective_samples
        estimate = Estimate(
            *self._request.settled(means, with_unseen(variances, heaviest[:, None])),
            log_mean + self._log_constants,
            log_errors,
            effective,
            np.full(len(effective), np.nan),
            self._taken,
            np.zeros(len(effective), int),
        )
        has_no_weight = ~(estimate.log_evidence > -np.inf)
        is_few = (effective < _LEAST_EFFECTIVE_SAMPLES) | (heaviest > _MOST_SHARE)
        return estimate.refusing(Problem.NO_WEIGHT, has_no_weight).refusing(
            Problem.FEW_SAMPLES, is_few
        )

    @property
    def log_heaviest(self) -> Floats:
        """The logarithm of each case's heaviest weight so far, without its constant."""
        assert self._tally is not None
        return self._tally.peak

    def _launch(self, samples: int, earlier_sweeps: int) -> Launch:
        return self._chains.launch(self._schedule, self._weighing, samples, earlier_sweeps)


def falls_short(ours: tuple[float, float], theirs: tuple[float, float]) -> bool:
    """Return whether one estimate of ln P(e), with its error, is too far below another.

    Samples that miss a heavy region look sound among themselves, but their mean weight is low.
    """
    margin = _DISAGREEING_ERRORS * np.hypot(ours[1], theirs[1]) + _ROUNDING
    return bool(theirs[0] > ours[0] + margin)
