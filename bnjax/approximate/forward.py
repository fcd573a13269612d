"""Rejection and likelihood weighting, which draw from the network's own tables, parents first."""

import numpy as np

from bnjax.approximate.findings import Findings
from bnjax.approximate.kernel import Weighing
from bnjax.approximate.reference import cross_checked
from bnjax.approximate.request import Request
from bnjax.approximate.tally import Estimate, Floats, Summary
from bnjax.approximate.weighted import Unseen, WeightedRun

# No weight can pass the product of the findings' best chances. The errors allow for such a sample
# if it would be small beside them, or little heavier than one seen. Otherwise it is cross-checked.
_ALLOWANCE = 0.02
_MAX_OVER_HEAVIEST = 1.5


def rejection(request: Request, set_variables: tuple[int, ...]) -> Estimate:
    """Draw every variable that is not set, and keep a sample by the chance of its findings."""
    findings, clamped = request.findings, np.full_like(request.findings.states, -1)
    clamped[:, set_variables] = findings.states[:, set_variables]
    loose = findings._replace(states=clamped, logs=findings.as_weights(request.model.layout))
    if request.draws:
        request.draws.independent = True
    return request.run_until_done(_run(request, loose, Weighing.ACCEPT))


def likelihood_weighting(request: Request) -> Estimate:
    """Draw the unobserved variables, and weigh a sample by the chance of its findings."""
    model, findings, states = request.model, request.findings, request.findings.states
    if request.draws:
        request.draws.independent = not findings.informed(model.layout).any()
    bests = np.where(states < 0, 0, model.best_logs[model.layout.starts + np.maximum(states, 0)])
    bounds = bests.sum(axis=1)

    def allowance(summary: Summary, _samples: int = 0) -> Floats:
        most = _ALLOWANCE / np.sqrt(summary.effective_samples + 1)
        return np.minimum(summary.share_of(bounds), most)

    run = _run(request, findings, Weighing.KEEP, allowance)
    estimate, summary = request.run_until_done(run), run.summary
    if not request.check:
        return estimate
    allowed = np.maximum(allowance(summary), _MAX_OVER_HEAVIEST * summary.heaviest)
    (doubtful,) = ((summary.share_of(bounds) > allowed) & (estimate.problems == 0)).nonzero()
    return cross_checked(request, estimate, doubtful, needs_evidence=True)


def _run(
    request: Request, findings: Findings, weighing: Weighing, unseen: Unseen | None = None
) -> WeightedRun:
    model = request.model
    program = model.prior_program._replace(log_constants=findings.log_scales)
    informed = np.flatnonzero(findings.informed(model.layout).any(axis=0)).tolist()
    return WeightedRun(request, program, weighing, "forward", informed, unseen, findings)
