"""One question about a few cases, as each method is given it, and how long to sample for it."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bnjax.approximate.chains import Chains, Launch, Shape
from bnjax.approximate.draws import Draws
from bnjax.approximate.findings import Findings
from bnjax.approximate.model import Model
from bnjax.approximate.script import Script
from bnjax.approximate.tally import Estimate, Floats, Tally, shares
from bnjax.executor.segments import ranges, starts_of
from bnjax.model.approximation import FIRST_SAMPLES, Approximation, Problem
from bnjax.model.questions import Task

_LEAST_GROWTH, _MOST_GROWTH = 1.25, 8


class Run(Protocol):
    """Sampling that can go on for longer."""

    def advance(self, goal: int) -> Iterator[int]:
        """Sample up to a total, and yield the total so far at each point where it may stop."""

    def estimate(self) -> Estimate:
        """Return the answer so far."""


@dataclass
class Request:
    """A question about some cases. Only marginals by the prior's own script take more than one.

    Attributes:
        salt: What, besides a case's findings, fixes its random numbers.
        report: Hears what share of the work is done, and may raise to stop it.
        draws: What keeps the samples, if they are the answer.
        started: When the time budget began.
    """

    model: Model
    task: Task
    targets: tuple[int, ...]
    findings: Findings
    settings: Approximation
    check: bool
    salt: tuple[int, ...]
    report: Callable[[float], None]
    draws: Draws | None
    started: float

    def with_findings(self, findings: Findings) -> "Request":
        """Return the same question about other findings."""
        return replace(self, findings=findings)

    def aside(self, settings: Approximation) -> "Request":
        """Return the request for a side run, which keeps no draws and shows no progress."""
        return replace(self, settings=settings, draws=None, report=lambda _: self.report(0))

    def refused(self, problem: Problem) -> Estimate:
        """Return an estimate that has no numbers."""
        cases, is_joint = len(self.findings.states), self.task is Task.JOINT
        values = np.full((cases, math.prod(self._sizes) if is_joint else len(self.columns)), np.nan)
        nothing = np.full(cases, np.nan)
        return Estimate(
            values, values, nothing, nothing, nothing, nothing, 0, np.full(cases, problem)
        )

    def chains(
        self, script: Script, shape: Shape, purpose: str, watched: tuple[int, ...] | None = None
    ) -> Chains:
        """Return chains that tally or record the targets. Compiling is not on the clock."""
        is_tallied, before = self.task is Task.MARGINALS, time.perf_counter()
        watched = watched or (self.targets if is_tallied else ())
        keys, recorded = self.findings.keys(purpose, *self.salt), () if is_tallied else self.targets
        chains = Chains(self.model, script, self.findings, keys, shape, watched, recorded)
        self.started += time.perf_counter() - before
        return chains

    def tally_of(self, launch: Launch, shape: Shape) -> Tally:
        """Return a launch's tally, with a joint's columns last, and hand on any draws."""
        tally = launch.tally
        if self.draws:
            self.draws.add(launch.draws, launch.logs)
        if self.task is not Task.JOINT:
            return tally
        replicates, entries = shape.replicates, math.prod(self._sizes)
        cells = launch.draws @ (entries // np.cumprod(self._sizes))
        places = cells * replicates + np.arange(len(launch.logs)) % shape.chains % replicates
        counts = np.bincount(places, shares(launch.logs, tally.peak), entries * replicates)
        return tally._replace(columns=np.hstack([tally.columns, counts.reshape(1, entries, -1)]))

    def settled(self, means: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """Return probabilities that sum to 1, with no error where the findings leave no doubt."""
        if self.draws or not self.targets:
            return means[:, :0], errors[:, :0]
        is_allowed = self.findings.as_weights(self.model.layout)[:, self.columns] > -np.inf
        sizes = np.array(self._sizes)
        if self.task is Task.JOINT:
            parts = np.split(is_allowed[0], sizes.cumsum()[:-1])
            is_allowed = reduce(lambda so_far, own: np.outer(so_far, own).ravel(), parts)[None]
            sizes = sizes.prod(keepdims=True)
        totals, choices = (
            np.add.reduceat(array, starts_of(sizes), axis=1, dtype=float).repeat(sizes, axis=1)
            for array in (means, is_allowed)
        )
        return means / totals, errors * (is_allowed & (choices > 1))

    @cached_property
    def columns(self) -> NDArray[np.integer]:
        """The model's columns that the targets have."""
        layout, targets = self.model.layout, np.array(self.targets, np.intp)
        return ranges(layout.starts[targets], layout.sizes[targets])

    @property
    def _sizes(self) -> list[int]:
        return [self.model.structure.sizes[target] for target in self.targets]

    def pursue(self, run: Run) -> Estimate:
        """Sample until the count, the target error, the time or the draws are reached."""
        settings, most = self.settings, self.settings.most_samples
        seconds = settings.seconds or math.inf
        is_open = settings.is_open_ended or self.draws is not None
        goal, taken, is_first = min(most, FIRST_SAMPLES) if is_open else most, 0, True
        needed = float(most)
        while True:
            for taken in run.advance(goal):
                spent = (time.perf_counter() - self.started) / seconds
                self.report(max(taken / needed, spent))
                if spent >= 1 and not is_first:
                    break
            estimate, is_first = run.estimate(), False
            shortfall = self._shortfall(estimate) if is_open else 1
            if shortfall <= 1 or taken >= most or spent >= 1:
                is_missed = shortfall > 1 and settings.seconds is None
                return estimate.refusing(
                    Problem.FEW_SAMPLES if self.draws else Problem.TARGET_MISSED, is_missed
                )
            needed = min(taken * shortfall, most)
            goal = min(int(taken * np.clip(1.1 * shortfall, _LEAST_GROWTH, _MOST_GROWTH)), most)

    def _shortfall(self, estimate: Estimate) -> float:
        """Return how many times the samples so far are likely to be needed."""
        if self.draws:
            return max(self.draws.shortfall(), _MOST_GROWTH * bool(estimate.problems[0]))
        if self.settings.target_error is None:
            return math.inf
        errors = estimate.errors if self.targets else estimate.log_evidence_errors
        shortfall = float(np.nan_to_num(errors, nan=1).max() / self.settings.target_error) ** 2
        return max(shortfall, _MOST_GROWTH * bool(estimate.problems[0] and self.check))
