"""Weighted counts from independent replicates, and the estimates that they give."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnjax.approximate.findings import log
from bnjax.model.approximation import Problem

Floats = NDArray[np.float64]

# A state that few samples hit, or none, is as uncertain as this many more samples would make it.
_UNSEEN_SAMPLES = 2
LEAST_EFFECTIVE_SAMPLES = 50
_SHORT_BY_ERRORS = 4
_ROUNDING = 1e-6


class Tally(NamedTuple):
    """Sums over samples for some cases, of weights that are divided by the largest, e^``peak``.

    Attributes:
        columns: (cases, columns, replicates). The weight of the samples that hit each column.
        weights: (cases, replicates). The weight of all samples.
        squares: (cases,). The sum of the squared weights.
    """

    columns: Floats
    weights: Floats
    squares: Floats
    peak: Floats

    def plus(self, other: "Tally | None") -> "Tally":
        """Return the tally of both sets of samples, replicate by replicate."""
        if other is None:
            return self
        peak = np.maximum(self.peak, other.peak)
        ours, theirs = (shares(tally.peak, peak) for tally in (self, other))
        return Tally(
            self.columns * ours[:, None, None] + other.columns * theirs[:, None, None],
            self.weights * ours[:, None] + other.weights * theirs[:, None],
            self.squares * ours**2 + other.squares * theirs**2,
            peak,
        )

    @property
    def total(self) -> Floats:
        """The weight of each case's samples, or NaN if they have none."""
        total = self.weights.sum(axis=1)
        return np.where(total > 0, total, np.nan)

    @property
    def effective_samples(self) -> Floats:
        """Kish's effective sample size."""
        return np.nan_to_num(self.total**2 / self.squares)

    def log_mean(self, samples: int, heaviest: Floats) -> tuple[Floats, Floats]:
        """Return the logarithm of the mean weight, and its standard error."""
        total = self.total
        variance = np.maximum(self.squares / total**2 - 1 / samples, 0)
        return log(total / samples) + self.peak, with_unseen(variance, heaviest)

    def ratios(self) -> tuple[Floats, Floats]:
        """Return each column's share of the weight, and its variance, from the replicates."""
        total, replicates = self.total[:, None], self.weights.shape[1]
        means = self.columns.sum(axis=2) / total
        misses = self.columns - means[:, :, None] * self.weights[:, None]
        spread = np.einsum("ncr,ncr->nc", misses, misses) * replicates / (replicates - 1)
        return means, spread / total**2


class Estimate(NamedTuple):
    """An approximate answer, with a row for each case. NaN stands for what a method lacks."""

    probabilities: Floats
    errors: Floats
    log_evidence: Floats
    log_evidence_errors: Floats
    effective_samples: Floats
    r_hat: Floats
    samples: int | NDArray[np.integer]
    problems: NDArray[np.integer]

    def row(self, row: int) -> "Estimate":
        """Return one case's estimate."""
        return Estimate._make(np.asarray(p)[row : row + 1] if np.ndim(p) else p for p in self)

    def refusing(self, problem: Problem, where: ArrayLike) -> "Estimate":
        """Return the estimate with a problem in some cases, unless they have one already."""
        return self._replace(
            problems=np.where(np.logical_and(where, self.problems == 0), problem, self.problems)
        )


def falls_short(ours: Estimate, theirs: Estimate) -> bool:
    """Return whether one case's ln P(e) is too far below another estimate: it has missed weight."""
    error = np.hypot(ours.log_evidence_errors[0], theirs.log_evidence_errors[0])
    return bool(
        theirs.log_evidence[0] > ours.log_evidence[0] + _SHORT_BY_ERRORS * error + _ROUNDING
    )


def shares(logs: Floats, peak: Floats) -> Floats:
    """Return e^(logs - peak), which is 0 even where both are -inf."""
    return np.exp(logs - np.where(peak > -np.inf, peak, 0))


def with_unseen(variance: Floats, heaviest: Floats) -> Floats:
    """Return a standard error that is never 0, given the heaviest sample's share of the weight."""
    return np.sqrt(variance + (_UNSEEN_SAMPLES * heaviest) ** 2)
