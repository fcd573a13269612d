"""A second opinion on a sampler's answer, from a shorter run of importance sampling.

Samples that all miss a region look sound among themselves. A proposal that has the evidence
eliminated into it does not miss the regions that the prior or a chain does.
"""

import dataclasses

import numpy as np

from bnjax.approximate.importance import Proposal, importance
from bnjax.approximate.request import Request
from bnjax.approximate.tally import Estimate, falls_short
from bnjax.model.approximation import Approximation
from bnjax.model.questions import Task

_LEAST_SAMPLES = 1 << 12
# A region as likely as the smallest stated error should get this many of the witness's samples.
_HITS = 8
_DISAGREEING_ERRORS = 5


def is_contradicted(request: Request, estimate: Estimate, proposal: Proposal | None = None) -> bool:
    """Return whether importance sampling shows one case's estimate to be wrong."""
    smallest = np.min(estimate.errors, where=estimate.errors > 0, initial=1)
    samples = max(min(int(_HITS / smallest), int(estimate.samples)), _LEAST_SAMPLES)
    second = dataclasses.replace(
        request.aside(Approximation(samples)),
        task=Task.MARGINALS if request.draws else request.task,
        targets=() if request.draws else request.targets,
    )
    theirs = importance(second, proposal)
    if theirs.problems[0]:
        return False
    margins = _DISAGREEING_ERRORS * np.hypot(estimate.errors, theirs.errors)
    is_apart = abs(estimate.probabilities - theirs.probabilities) > margins
    return bool(is_apart.any()) or falls_short(estimate, theirs)
