"""Rejection and likelihood weighting, which draw from the network's own tables, parents first."""

from collections.abc import Callable

import numpy as np

from bnjax.approximate.kernel import Weighing
from bnjax.approximate.request import Request
from bnjax.approximate.script import Kind
from bnjax.approximate.tally import Estimate, Floats
from bnjax.approximate.weighted import SHAPE, WeightedRun
from bnjax.approximate.witness import is_contradicted
from bnjax.model.approximation import Problem

# No weight can pass the product of the findings' best chances. The errors allow for such a sample
# if it would be small beside them, or little heavier than one seen. Otherwise a witness is asked.
_ALLOWANCE = 0.02
_SURPRISE = 1.5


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
    bests = np.where(states < 0, 0, model.best_logs[model.layout.starts + np.maximum(states, 0)])
    bounds = bests.sum(axis=1)

    def allowance(run: WeightedRun) -> Floats:
        return np.minimum(run.share_of(bounds), _ALLOWANCE / np.sqrt(run.effective_samples + 1))

    run = _run(request, Weighing.KEEP, allowance)
    estimate = request.pursue(run)
    if not request.check:
        return estimate
    is_wrong = np.zeros(len(states), bool)
    is_doubtful = run.share_of(bounds) > np.maximum(allowance(run), _SURPRISE * run.heaviest)
    for row in (is_doubtful & (estimate.problems == 0)).nonzero()[0]:
        case = request.with_findings(request.findings.take(slice(row, row + 1)))
        is_wrong[row] = is_contradicted(case, estimate.row(row))
    return estimate.refusing(Problem.MISSED_MASS, is_wrong)


def _run(
    request: Request, weighing: Weighing, unseen: Callable[[WeightedRun], Floats] | None = None
) -> WeightedRun:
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
        unseen,
    )
