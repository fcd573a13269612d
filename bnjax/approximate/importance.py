"""Importance sampling, from a proposal that has the evidence eliminated into it.

Where variable elimination fits the budget, the proposal is the posterior itself. Otherwise the
buckets are split, in two orders that each suit some networks, and a pilot run picks one.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnjax.approximate.buckets import Bucket, exact_buckets, split_buckets
from bnjax.approximate.gibbs import reached_states
from bnjax.approximate.kernel import Weighing
from bnjax.approximate.model import Model, Posterior
from bnjax.approximate.request import Request
from bnjax.approximate.script import Script, ScriptWriter
from bnjax.approximate.steps import Step, eliminate
from bnjax.approximate.tally import Estimate, Floats, falls_short
from bnjax.approximate.weighted import SHAPE, WeightedRun
from bnjax.executor.segments import Indices
from bnjax.model.approximation import Approximation, Problem
from bnjax.model.questions import Task

_PILOT = Approximation(samples=1 << 12)
# Once buckets are split, larger ones gain little.
_SPLIT_SHARE = 4


class Proposal(NamedTuple):
    """A way to draw one case's variables.

    Attributes:
        efficiency: The effective samples for each sample, in the pilot run.
        pilots: The sound estimates of the pilot runs.
        log_probed: The largest weight of a state that Gibbs chains reached, without the constant.
    """

    steps: list[Step]
    script: Script
    schedule: NDArray[np.uint32]
    log_constant: float
    efficiency: float = 1.0
    pilots: tuple[Estimate, ...] = ()
    log_probed: float = -np.inf


def importance(request: Request, proposal: Proposal | None = None) -> Estimate:
    """Answer one case."""
    proposal = proposal or propose(request)
    if proposal.log_constant == -np.inf:
        return request.refused(Problem.NO_WEIGHT)
    if request.draws:
        request.draws.independent = proposal.efficiency == 1
    estimate = request.pursue(_run(request, proposal, "importance"))
    is_short = any(falls_short(estimate, pilot) for pilot in proposal.pilots)
    return estimate.refusing(Problem.MISSED_MASS, is_short)


def propose(request: Request) -> Proposal:
    """Return the best proposal found for one case."""
    posterior = request.model.posterior(request.findings, request.targets)
    if (buckets := _exact(request.model, posterior)) is not None:
        return _written(request.model, posterior, buckets)
    return _piloted(request, posterior)


def _exact(model: Model, posterior: Posterior) -> list[Bucket] | None:
    scopes = posterior.scopes
    variables = frozenset().union(*scopes)
    buckets = exact_buckets(scopes, model.structure.sizes, variables, model.budget)
    return buckets if len(buckets) == len(variables) else None


def _piloted(request: Request, posterior: Posterior) -> Proposal:
    model, scopes = request.model, posterior.scopes
    orders: list[list[int] | None] = [None]
    if model.structure.is_directed:
        # Children first, only the findings' messages are split, and those fade with distance.
        variables = frozenset().union(*scopes)
        orders.append([variable for variable in reversed(model.prior) if variable in variables])
    pilot = dataclasses.replace(request.aside(_PILOT), task=Task.MARGINALS, targets=())
    proposals, pilots = [], []
    for order in orders:
        buckets = split_buckets(scopes, model.structure.sizes, model.budget // _SPLIT_SHARE, order)
        proposal = _written(model, posterior, buckets)
        found = pilot.pursue(_run(pilot, proposal, "pilot"))
        efficiency = found.effective_samples[0] / (_PILOT.most_samples + 1)
        proposals.append(proposal._replace(efficiency=efficiency))
        pilots += [] if found.problems[0] else [found]
    best = max(proposals, key=lambda proposal: proposal.efficiency)
    # Split buckets can all but rule out a likely mode, which chains from anywhere still fall into.
    probed = _log_weights(best.steps, reached_states(pilot)) if request.check else np.zeros(0)
    return best._replace(pilots=tuple(pilots), log_probed=probed.max(initial=-np.inf))


def _log_weights(steps: list[Step], states: NDArray[np.uint32]) -> Floats:
    """Return the weights that some states (variables, count) would get, without the constant."""
    logs = np.zeros(states.shape[1])
    for step in (step for step in steps if step.multiplies):
        rows = [
            values.reshape(len(values), -1)[:, _flat_index(states, axes[1:], values.shape[1:])]
            for axes, values in step.tables
        ]
        logs += np.logaddexp.reduce(np.sum(rows, axis=0))
    return logs


def _flat_index(states: NDArray[np.uint32], axes: Sequence[int], shape: Sequence[int]) -> Indices:
    strides = np.cumprod([1, *shape[::-1]])[-2::-1]
    return np.asarray(strides @ states[list(axes)])


def _written(model: Model, posterior: Posterior, buckets: list[Bucket]) -> Proposal:
    steps, _, log_constant = eliminate(posterior.tables, buckets)
    writer = ScriptWriter(model.layout, width=1)
    schedule = writer.write([*steps, *posterior.barren])
    return Proposal(steps, writer.finish(), schedule, posterior.log_constant + log_constant)


def _run(request: Request, proposal: Proposal, purpose: str) -> WeightedRun:
    chains = request.chains(proposal.script, SHAPE, purpose)
    constants, probed = np.array([proposal.log_constant]), np.array([proposal.log_probed])
    weighing = Weighing.KEEP if request.draws else Weighing.STRATIFY
    return WeightedRun(
        request, chains, proposal.schedule, weighing, constants, lambda run: run.share_of(probed)
    )
