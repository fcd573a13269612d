"""Importance sampling, from a proposal that has the evidence eliminated into it.

Where variable elimination fits the budget, the proposal is the posterior itself. Otherwise the
buckets are split, in two orders that each suit some networks, and a pilot run picks one.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnjax.approximate.buckets import Bucket, exact_buckets, split_buckets
from bnjax.approximate.kernel import Weighing
from bnjax.approximate.model import Model, Posterior
from bnjax.approximate.request import Request
from bnjax.approximate.script import Script, ScriptWriter
from bnjax.approximate.steps import eliminate
from bnjax.approximate.tally import Estimate
from bnjax.approximate.weighted import SHAPE, WeightedRun, falls_short
from bnjax.model.approximation import Approximation, Problem
from bnjax.model.questions import Task

_PILOT = Approximation(samples=1 << 12)
# Once buckets are split, larger ones gain little.
_SPLIT_SHARE = 4


class Proposal(NamedTuple):
    """A way to draw one case's variables.

    Attributes:
        efficiency: The effective samples for each sample, in the pilot run.
        log_evidence: The pilots' surest high estimate of ln P(e), with its error.
    """

    script: Script
    schedule: NDArray[np.uint32]
    log_constant: float
    efficiency: float = 1.0
    log_evidence: tuple[float, float] = (-np.inf, 0.0)


def importance(request: Request, proposal: Proposal | None = None) -> Estimate:
    """Answer one case."""
    proposal = proposal or propose(request)
    if request.draws:
        request.draws.independent = proposal.efficiency == 1
    estimate = request.pursue(_run(request, proposal, "importance"))
    ours = estimate.log_evidence[0], estimate.log_evidence_errors[0]
    return estimate.refusing(Problem.MISSED_MASS, falls_short(ours, proposal.log_evidence))


def propose(request: Request) -> Proposal:
    """Return the best proposal found for one case."""
    posterior = request.model.posterior(request.findings, request.targets)
    if (buckets := _exact(request.model, posterior)) is not None:
        return _written(request.model, posterior, buckets)
    return _piloted(request, posterior)


def reference_log_evidence(request: Request) -> tuple[float, float]:
    """Return ln P(e) for one case, with its error, by a way that rare evidence does not mislead."""
    posterior = request.model.posterior(request.findings, ())
    if (buckets := _exact(request.model, posterior)) is not None:
        return posterior.log_constant + eliminate(posterior.tables, buckets).log_constant, 0.0
    return _piloted(request, posterior).log_evidence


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
    pilot = dataclasses.replace(
        request,
        task=Task.MARGINALS,
        targets=(),
        settings=_PILOT,
        draws=None,
        report=lambda _: request.report(0),
    )
    proposals, estimates = [], [(-np.inf, 0.0)]
    for order in orders:
        buckets = split_buckets(scopes, model.structure.sizes, model.budget // _SPLIT_SHARE, order)
        proposal = _written(model, posterior, buckets)
        found = pilot.pursue(_run(pilot, proposal, "pilot"))
        efficiency = found.effective_samples[0] / (_PILOT.most_samples + 1)
        proposals.append(proposal._replace(efficiency=efficiency))
        if not found.problems[0]:
            estimates.append((found.log_evidence[0], found.log_evidence_errors[0]))
    best = max(proposals, key=lambda proposal: proposal.efficiency)
    return best._replace(log_evidence=max(estimates, key=lambda pair: pair[0] - 2 * pair[1]))


def _written(model: Model, posterior: Posterior, buckets: list[Bucket]) -> Proposal:
    steps, _, log_constant = eliminate(posterior.tables, buckets)
    writer = ScriptWriter(model.layout, width=1)
    schedule = writer.write([*steps, *posterior.barren])
    return Proposal(writer.finish(), schedule, posterior.log_constant + log_constant)


def _run(request: Request, proposal: Proposal, purpose: str) -> WeightedRun:
    chains = request.chains(proposal.script, SHAPE, purpose)
    constants = np.array([proposal.log_constant])
    weighing = Weighing.KEEP if request.draws else Weighing.STRATIFY
    return WeightedRun(request, chains, proposal.schedule, weighing, constants)
