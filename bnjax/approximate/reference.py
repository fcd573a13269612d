"""An independent answer to check an approximation against.

Samples that all miss a region look sound among themselves, so an answer is compared with the first
of these that can be had: the exact answer, importance sampling, or Gibbs chains from every mode
that a search finds. If none can, the answer is refused.
"""

from dataclasses import replace

import numpy as np

from bnjax.approximate.importance import Proposal, importance, propose
from bnjax.approximate.markov import MarkovRun, markov_chains
from bnjax.approximate.request import Request
from bnjax.approximate.search import Search
from bnjax.approximate.tally import Estimate
from bnjax.executor.segments import Indices
from bnjax.model.approximation import USUAL_CHAINS, Approximation, Problem

_MIN_SAMPLES = 1 << 12
# A region as likely as the smallest stated error should get this many of the reference's samples.
_HITS = 8
_DISAGREEING_ERRORS = 5
_ROUNDING = 1e-9
_FLOAT32_ERROR = 2.5e-6  # Four of these are what a float32 engine promises.
_MIN_SWEEPS = 400
# A mode that cannot have this share of the likeliest state's probability needs no chain.
_LOG_NEGLIGIBLE = np.log(1e-6)
# R-hat hardly notices one stray chain, so the two strangest modes get this many each.
_STRAY_COPIES = 8


def cross_checked(
    request: Request,
    estimate: Estimate,
    rows: Indices,
    proposal: Proposal | None = None,
    needs_evidence: bool = False,
) -> Estimate:
    """Return an estimate that is refused in those of some rows that a reference does not confirm.

    Args:
        proposal: The proposal of a lone case, if it is at hand.
        needs_evidence: Whether ln P(e) must be confirmed too.
    """
    if not len(rows):
        return estimate
    ours = estimate.take(rows)
    smallest = np.min(ours.errors, axis=1, where=ours.errors > 0, initial=1)
    counts = np.maximum(np.minimum(_HITS / smallest, ours.samples), _MIN_SAMPLES)
    budgets = [Approximation(int(count)) for count in counts]
    theirs = reference(request.take(rows), budgets, proposal, needs_evidence)
    margins = _DISAGREEING_ERRORS * np.hypot(ours.errors, theirs.errors) + _ROUNDING
    is_apart = (abs(ours.probabilities - theirs.probabilities) > margins).any(axis=1)
    is_doubtful = (theirs.problems > 0) | is_apart | ours.falls_short_of(theirs)
    return estimate.replacing(rows, ours.refusing(Problem.NOT_CONFIRMED, is_doubtful))


def reference(
    request: Request,
    budgets: list[Approximation],
    proposal: Proposal | None = None,
    needs_evidence: bool = False,
) -> Estimate:
    """Return a sound answer for each case, or a problem. One that is sampled takes its budget."""
    answer = request.aside(request.settings).refused(Problem.NONE)
    if (exact := request.context.exact(request.cases)) is not None:
        error, logs = _FLOAT32_ERROR * (exact.values.dtype == np.float32), exact.logs[:, 0]
        answer = answer._replace(
            probabilities=exact.values.astype(np.float64),
            errors=np.full(exact.values.shape, error),
            log_evidence=logs,
            log_evidence_errors=error * abs(np.nan_to_num(logs)),
        )
        return answer.refusing(Problem.NO_WEIGHT, logs == -np.inf)
    model = request.model if proposal else request.context.model(is_heavy=False)
    for row, budget in enumerate(budgets):
        rows = np.array([row])
        case = replace(request.take(rows).aside(budget), model=model, check=True)
        with request.context.large_tables:
            answer = answer.replacing(rows, _sampled(case, proposal, needs_evidence))
    return answer


def _sampled(request: Request, proposal: Proposal | None, needs_evidence: bool) -> Estimate:
    proposal = proposal or propose(request)
    estimate = importance(request, proposal)
    if estimate.problems[0] and proposal.search and not needs_evidence:
        return _from_every_mode(request, proposal.search)
    return estimate


def _from_every_mode(request: Request, search: Search) -> Estimate:
    """Run Gibbs chains from the modes that could matter. They agree only if they mix."""
    states, marginals, densities, masses = search.found
    (kept,) = (masses >= densities.max() + _LOG_NEGLIGIBLE).nonzero()
    own = marginals[:, kept]
    kept = kept[np.argsort(-((own - np.median(own, axis=1, keepdims=True)) ** 2).sum(axis=0))]
    spread = np.linspace(0, len(kept) - 1, USUAL_CHAINS - 2 * _STRAY_COPIES).astype(np.intp)
    chosen = np.concatenate([np.resize(kept[:2], 2 * _STRAY_COPIES), kept[spread]])
    samples = max(request.settings.most_samples, _MIN_SWEEPS * USUAL_CHAINS)
    request = replace(request, settings=request.settings._replace(samples=samples))
    chains = markov_chains(request, search.program, USUAL_CHAINS, "reference")
    starts = np.ascontiguousarray(states[None, :, chosen])
    return request.run_until_done(
        MarkovRun(request, search.program, chains, starts, search.entangled)
    )
