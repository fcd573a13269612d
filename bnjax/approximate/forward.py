"""Rejection and likelihood weighting, which draw from the network's own tables, parents first."""

import math

import numpy as np

from bnjax.approximate.importance import reference_log_evidence
from bnjax.approximate.kernel import Weighing
from bnjax.approximate.request import Request
from bnjax.approximate.script import Kind
from bnjax.approximate.tally import Estimate
from bnjax.approximate.weighted import SHAPE, WeightedRun, falls_short
from bnjax.model.approximation import Problem

# Weights that cannot be this much heavier than any seen hold no surprise.
_LOG_SURPRISE = math.log(4)


def rejection(request: Request, set_variables: tuple[int, ...]) -> Estimate:
    """Draw every variable that is not set, and keep a sample by the chance of its findings."""
    findings, clamped = request.findings, np.full_like(request.findings.states, -1)
    clamped[:, set_variables] = findings.states[:, set_variables]
    logs = findings.as_weights(request.model.layout)
    if request.draws:
        request.draws.independent = True
    loose = request.with_findings(findings._replace(states=clamped, logs=logs))
    return loose.pursue(_run(loose, Weighing.ACCEPT))


def likelihood_weighting(request: Request) -> Estimate:
    """Draw the unobserved variables, and weigh a sample by the chance of its findings."""
    model, states = request.model, request.findings.states
    if request.draws:
        request.draws.independent = not model.informed(request.findings).any()
    run = _run(request, Weighing.KEEP)
    estimate = request.pursue(run)
    if not request.check:
        return estimate
    bounds = np.where(states < 0, 0, model.best_logs[model.layout.starts + np.maximum(states, 0)])
    is_doubtful = (estimate.problems == 0) & (run.log_heaviest + _LOG_SURPRISE < bounds.sum(axis=1))
    is_short = np.zeros_like(is_doubtful)
    for row in is_doubtful.nonzero()[0]:
        ours = estimate.log_evidence[row], estimate.log_evidence_errors[row]
        case = request.with_findings(request.findings.take(slice(row, row + 1)))
        is_short[row] = falls_short(ours, reference_log_evidence(case))
    return estimate.refusing(Problem.MISSED_MASS, is_short)


def _run(request: Request, weighing: Weighing) -> WeightedRun:
    """Return a run of just the steps that matter. Others would change no draw and no weight."""
    model = request.model
    is_informed = model.informed(request.findings)
    wanted = model.structure.dag.ancestral_set(
        [*request.targets, *is_informed.nonzero()[0].tolist()]
    )
    schedule = [
        (block, Kind.WEIGH if is_informed[variable] else Kind.DRAW)
        for block, variable in enumerate(model.prior)
        if variable in wanted
    ]
    return WeightedRun(
        request,
        request.chains(model.prior_script, SHAPE, "forward"),
        np.array(schedule, np.uint32).reshape(-1, 2),
        weighing,
        request.findings.log_scales,
    )
