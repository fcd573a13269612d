"""Gibbs sampling for one case: starting the chains, running them, and comparing their halves."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnjax.approximate.chains import Launch, Shape
from bnjax.approximate.collapsing import sweep_of
from bnjax.approximate.kernel import Weighing
from bnjax.approximate.request import Request
from bnjax.approximate.script import ScriptWriter
from bnjax.approximate.tally import LEAST_EFFECTIVE_SAMPLES, Estimate, Floats, Tally, with_unseen
from bnjax.executor.segments import ranges, starts_of
from bnjax.model.approximation import USUAL_CHAINS, Approximation, Problem
from bnjax.model.questions import Task

_LANES = 32
_STEPS_A_BLOCK = 4
_LEAST_CHAINS = 4
_SAMPLES_FOR_A_CHAIN = 200
_LEAST_BURN_IN = 100
_MOST_STARTS = 256
_MOST_R_HAT = 1.05
_PROBING_CHAINS = 32
_POOR_MIXING = (Problem.CHAINS_DISAGREE, Problem.CHAINS_STUCK, Problem.MISSED_MASS)


def gibbs(request: Request, is_contradicted: Callable[[Estimate], bool]) -> Estimate:
    """Answer one case. If the chains do not mix, try again with more variables summed out."""
    for is_thorough in (False, True):
        if request.draws:
            request.draws.clear()
        run = _GibbsRun(request, is_thorough)
        estimate = request.pursue(run) if run.start() else request.refused(Problem.NO_WEIGHT)
        if not (request.check and run.is_markov):
            break
        if not estimate.problems[0]:
            estimate = estimate.refusing(Problem.MISSED_MASS, is_contradicted(estimate))
        if estimate.problems[0] not in _POOR_MIXING:
            break
    return estimate


def reached_states(request: Request) -> NDArray[np.uint32]:
    """Return where some chains stand after a burn-in, (variables, chains)."""
    run = _GibbsRun(replace(request, settings=Approximation(chains=_PROBING_CHAINS)), False)
    if not run.start():
        return np.zeros((len(request.model.structure.sizes), 0), np.uint32)
    for _ in run.advance(2 * _PROBING_CHAINS):
        request.report(0)
    return np.asarray(run.states)[0, :, :_PROBING_CHAINS]


class _GibbsRun:
    def __init__(self, request: Request, is_thorough: bool) -> None:
        model, settings = request.model, request.settings
        self._request = request
        posterior = model.posterior(request.findings, request.targets)
        self._sweep = sweep = sweep_of(model, posterior, is_thorough)
        # With no variable left to update, sweeps are independent, and none need be dropped.
        self.is_markov = bool(sweep.updates)
        writer = ScriptWriter(model.layout, _STEPS_A_BLOCK)
        self._starting, self._updating = writer.write(sweep.start), writer.write(sweep.updates)
        self._schedule = np.concatenate([self._updating, writer.write(sweep.rest)])
        affordable = max(settings.most_samples // _SAMPLES_FOR_A_CHAIN, _LEAST_CHAINS)
        chains = settings.chains or min(affordable, USUAL_CHAINS)
        lanes = max(1 << (chains - 1).bit_length(), _LANES)
        self._shape = Shape(chains, lanes, lanes)
        everything = tuple(range(len(model.structure.sizes)))
        self._chains = request.chains(writer.finish(), self._shape, "gibbs", everything)
        if request.draws:
            request.draws.independent = not self.is_markov
        self._thin = (settings.thin or 1) if self.is_markov else 1
        self.states: Any = None
        self._taken = self._sweeps = 0
        self._halves: list[Tally | None] = [None, None]

    def start(self) -> bool:
        """Give each chain a state of its own that the evidence allows, if enough are found."""
        found, chains = [], self._shape.chains
        while self._sweep.is_possible and self._sweeps < _MOST_STARTS:
            launch = self._chains.launch(self._starting, Weighing.IGNORE, chains, self._sweeps)
            self._sweeps += 1
            found += list(np.asarray(launch.states)[0].T[launch.tally.weights[0] > 0])
            if len(found) >= chains:
                lanes = np.arange(self._shape.lanes) % chains
                self.states = np.ascontiguousarray(np.array(found)[lanes].T[None])
                return True
            self._request.report(0)
        return False

    def advance(self, goal: int) -> Iterator[int]:
        """Sample up to a total. What came before is the first half, if anything did."""
        first, second = self._halves
        if second is not None:
            self._halves = [second.plus(first), None]
        else:
            yield from self._burn_in(goal)
            yield from self._fill(0, goal // 2)
        yield from self._fill(1, goal)

    def _burn_in(self, goal: int) -> Iterator[int]:
        chains, sweeps = self._shape.chains, self._request.settings.burn_in
        if sweeps is None:
            sweeps = max(goal * self._thin // (4 * chains), _LEAST_BURN_IN)
        total, size = sweeps * chains * self.is_markov, self._chains.launch_samples
        for done in range(0, total, size):
            self._launch(self._updating, min(size, total - done), 1)
            yield 0

    def _fill(self, half: int, goal: int) -> Iterator[int]:
        chains = self._shape.chains
        size = max(self._chains.launch_samples // (self._thin * chains), 1) * chains
        while self._taken < goal:
            samples = min(size, goal - self._taken)
            launch = self._launch(self._schedule, samples, self._thin)
            tally = self._request.tally_of(launch, self._shape)
            self._halves[half] = tally.plus(self._halves[half])
            self._taken += samples
            yield self._taken

    def _launch(self, schedule: Any, samples: int, thin: int) -> Launch:
        launch = self._chains.launch(
            schedule, Weighing.IGNORE, samples, self._sweeps, self.states, thin
        )
        self.states = launch.states
        self._sweeps += -(-samples // self._shape.chains) * thin
        return launch

    def estimate(self) -> Estimate:
        """Return the answer so far, with each half of each chain as a replicate."""
        request, chains, taken = self._request, self._shape.chains, self._taken
        halves = [half for half in self._halves if half is not None]
        counts = np.concatenate([half.columns[..., :chains] for half in halves], axis=2)
        lengths = np.concatenate([half.weights[:, :chains] for half in halves], axis=1)
        means, variances = Tally(counts, lengths, *halves[0][2:]).ratios()
        spread = means * (1 - means)
        # Student's t: an error that is judged from few replicates is itself uncertain.
        freedom = lengths.shape[1] - 1
        widening = 1 + 1.2 / freedom + 1.6 / freedom**2
        # So few hits say nothing of how well the chains mix.
        is_judged = self.is_markov & (spread * taken > LEAST_EFFECTIVE_SAMPLES)
        effective = taken / np.max(taken * variances[is_judged] / spread[is_judged], initial=1)
        r_hat = _r_hat(counts[0], lengths[0])
        own = request.columns
        if request.task is not Task.MARGINALS:
            own = np.arange(len(request.model.layout.states), means.shape[1])
        errors = with_unseen(variances[:, own] * widening**2, np.array(1 / effective))
        probabilities, errors = request.settled(means[:, own], errors)
        estimate = request.refused(Problem.NONE)._replace(
            probabilities=probabilities,
            errors=errors,
            effective_samples=np.array([effective]),
            r_hat=np.array([r_hat]),
            samples=taken,
        )
        return (
            estimate.refusing(Problem.CHAINS_STUCK, self._is_stuck(halves))
            .refusing(Problem.CHAINS_DISAGREE, self.is_markov and r_hat > _MOST_R_HAT)
            .refusing(Problem.FEW_SAMPLES, effective < LEAST_EFFECTIVE_SAMPLES or np.isnan(r_hat))
        )

    def _is_stuck(self, halves: list[Tally]) -> bool:
        """Return whether some chain kept an entangled variable in one state throughout."""
        layout, entangled = self._request.model.layout, np.array(self._sweep.entangled, np.intp)
        if not len(entangled):
            return False
        columns = ranges(layout.starts[entangled], layout.sizes[entangled])
        counts = np.sum([half.columns[0, columns, : self._shape.chains] for half in halves], axis=0)
        visited = np.add.reduceat(counts > 0, starts_of(layout.sizes[entangled]), dtype=np.intp)
        return bool((visited < 2).any())


def _r_hat(counts: Floats, lengths: Floats) -> float:
    """Return the largest R-hat of any state, from its count in pieces of chain of some lengths."""
    counts, lengths = counts[:, lengths > 0], lengths[lengths > 0]
    total, pieces = lengths.sum(), len(lengths)
    if total <= pieces or pieces < 2:
        return np.nan
    means, mean = counts / lengths, counts.sum(axis=1, keepdims=True) / total
    between = ((means - mean) ** 2 * lengths).sum(axis=1) / (pieces - 1)
    within = (counts * (1 - means)).sum(axis=1) / (total - pieces)
    with np.errstate(divide="ignore", invalid="ignore"):
        squares = 1 + (between / within - 1) * pieces / total
    return float(np.sqrt(np.nanmax([1, *squares])))
