"""Independent samples with weights: what rejection, likelihood weighting and importance share."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from bnjax.approximate.chains import Chains, Launch, Shape
from bnjax.approximate.kernel import Weighing
from bnjax.approximate.request import Request
from bnjax.approximate.streams import CHAINS_A_REPLICATE, REPLICATES
from bnjax.approximate.tally import LEAST_EFFECTIVE_SAMPLES, Estimate, Floats, Tally, with_unseen
from bnjax.executor.devices import profile_of
from bnjax.model.approximation import Problem

_CHAINS = REPLICATES * CHAINS_A_REPLICATE
SHAPE = Shape(_CHAINS, _CHAINS, REPLICATES)

_MOST_SHARE = 0.05


class WeightedRun:
    """Samples by a schedule. Each weight lacks the factor e^``log_constants`` of its case.

    ``unseen`` is given a run, and returns each case's share of the weight that one more sample is
    known to be able to have. The errors allow for that, as they do for the heaviest one seen.
    """

    def __init__(
        self,
        request: Request,
        chains: Chains,
        schedule: NDArray[np.uint32],
        weighing: Weighing,
        log_constants: Floats,
        unseen: "Callable[[WeightedRun], Floats] | None" = None,
    ) -> None:
        self._unseen = unseen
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
        (means, variances), heaviest = tally.ratios(), self.heaviest
        possible = np.maximum(heaviest, self._unseen(self)) if self._unseen else heaviest
        log_mean, log_errors = tally.log_mean(self._taken, possible)
        effective = tally.effective_samples
        estimate = Estimate(
            *self._request.settled(means, with_unseen(variances, possible[:, None])),
            log_mean + self._log_constants,
            log_errors,
            effective,
            np.full(len(effective), np.nan),
            self._taken,
            np.zeros(len(effective), int),
        )
        has_no_weight = ~(estimate.log_evidence > -np.inf)
        is_few = (effective < LEAST_EFFECTIVE_SAMPLES) | (heaviest > _MOST_SHARE)
        return (
            estimate.refusing(Problem.NO_WEIGHT, has_no_weight)
            .refusing(Problem.FEW_SAMPLES, is_few)
            .refusing(Problem.MISSED_MASS, possible > _MOST_SHARE)
        )

    @property
    def heaviest(self) -> Floats:
        """Each case's heaviest sample so far, as a share of the weight."""
        assert self._tally is not None
        return 1 / self._tally.total

    @property
    def effective_samples(self) -> Floats:
        """Each case's effective sample size so far."""
        assert self._tally is not None
        return self._tally.effective_samples

    def share_of(self, logs: Floats) -> Floats:
        """Return each case's share of the weight so far that a further sample would be."""
        assert self._tally is not None
        log_total = self._tally.peak + np.log(self._tally.total)  # NaN where there is no weight.
        return np.exp(np.minimum(logs - log_total, 0))

    def _launch(self, samples: int, earlier_sweeps: int) -> Launch:
        return self._chains.launch(self._schedule, self._weighing, samples, earlier_sweeps)
