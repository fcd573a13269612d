"""Each finding withdrawn in turn, and the conflict among them all.

The derivatives of P(e) in a finding sum to P(e) without it. So one backward pass for each state
of the target withdraws every finding. Where findings are fewer than that, or the plan fixes
their variables, each withdrawal is a case of its own.
"""

import contextlib
import math

import numpy as np
from numpy.typing import NDArray

from bnjax.errors import TooLarge
from bnjax.executor.derivatives import WithdrawalSolver
from bnjax.executor.segments import Indices
from bnjax.model.cases import Cases
from bnjax.model.domain import UNOBSERVED
from bnjax.model.inquiries import findings_in
from bnjax.model.questions import Answer
from bnjax.queries.diagnosis.study import Floats, Study, answer_of, by_state, normalised, withdrawn
from bnjax.queries.router import Router

# The backward pass has a plan of its own to build, so it must save several times the work.
_WORTH_A_PLAN = 3
_CASE_GROUP_BYTES = 32 << 20


def why(study: Study) -> Answer:
    """Return the conflict and posterior, then each finding's surprise and the posterior without."""
    target, variables, size = study.target, study.variables, study.inquiry.question.columns
    withdrawals = int(study.findings(study.cases)[:, variables].sum())
    solver = _solver(study) if withdrawals > _WORTH_A_PLAN * size * study.cases.size else None
    priors = _Priors(study)

    def answer(cases: Cases) -> Answer:
        findings = study.findings(cases)
        # For all the findings, then without each: ln P(evidence), and the target's posterior.
        blocks = np.empty((1 + len(variables), 1 + size, cases.size))
        posterior, logs = study.marginals(cases, [target])
        blocks[:, 0], blocks[:, 1:] = logs.T, posterior.T
        is_pending = findings.T[variables] & (-np.inf < logs.T)
        if solver is not None:
            is_done = is_pending & (solver.withdraws[variables] | (variables == target))[:, None]
            np.copyto(blocks[1:], _all_at_once(study, solver, cases), where=is_done[:, None])
            is_pending &= ~is_done
        _one_by_one(study, cases, is_pending, blocks[1:])
        blocks[1:, 0] -= logs.T
        for place in np.isin(variables, list(cases.weights)).nonzero()[0]:
            blocks[1 + place, 0] += np.log(cases.weights[variables[place]].max(axis=1))
        np.maximum(blocks[1:, 0], 0, out=blocks[1:, 0])
        blocks[0, 0] = np.where(findings.sum(axis=1) > 1, priors.apart(cases) - logs[:, 0], 0)
        blocks[:, 0] /= math.log(2)
        return answer_of(blocks.reshape(-1, cases.size), logs[:, 0])

    return study.in_blocks(answer, size, len(study.network.variables))


def _solver(study: Study) -> WithdrawalSolver | None:
    """Return the solver of a plan that fixes no finding, unless it is too large."""
    structure, setup = study.router.structure, study.router.setup
    router = study.kept("why", lambda name: Router(structure, name, setup, WithdrawalSolver), 0)
    # To the router, these observe all that any case does, and fix nothing.
    states = np.full((1 + study.cases.size, len(structure.sizes)), UNOBSERVED, np.int8)
    states[0, findings_in(study.cases).any(axis=0)] = 0
    with contextlib.suppress(TooLarge):
        solver = router.choose(study.inquiry.question, Cases(states), (study.target,))
        assert isinstance(solver, WithdrawalSolver)
        return solver
    return None


def _all_at_once(study: Study, solver: WithdrawalSolver, cases: Cases) -> Floats:
    """Return (variables, 1 + states, cases), which is right for those that the solver withdraws."""
    target, variables, size = study.target, study.variables, study.inquiry.question.columns
    split, log_weights = by_state(cases, target, size)
    without, logs = solver.logarithms(split)
    joint = without.T[variables].reshape(-1, size, cases.size) + log_weights
    joint[variables == target] = logs.reshape(size, -1)
    posteriors, totals = normalised(joint.swapaxes(0, 1))
    return np.concatenate([totals[None], posteriors]).swapaxes(0, 1)


def _one_by_one(study: Study, cases: Cases, is_pending: NDArray[np.bool_], out: Floats) -> None:
    """Fill in ``out`` (variables, 1 + states, cases) where a withdrawal is pending."""
    pending, variables = np.argwhere(is_pending), study.variables
    for places, rows in (group.T for group in _groups(pending, cases)):
        findings = variables[places, None] == np.arange(cases.states.shape[1])
        posteriors, logs = study.marginals(withdrawn(cases.take(rows), findings), [study.target])
        out[places, 0, rows], out[places, 1:, rows] = logs[:, 0], posteriors


def _groups(items: Indices, cases: Cases) -> list[Indices]:
    """Split items, each of which makes a case, into groups of a bounded size."""
    step = max(_CASE_GROUP_BYTES // cases.case_bytes, 1)
    return [items[first : first + step] for first in range(0, len(items), step)]


class _Priors:
    """ln P(variable = state) for the states that findings have named so far.

    Prior marginals would take one pass, but they could underflow.
    """

    def __init__(self, study: Study) -> None:
        self._study = study
        self._offsets = offsets = np.array(study.network.domain.offsets)
        # The last is for no finding at all: 0, or ln Z in a Markov network.
        key, count = ("priors", study.inquiry.question.interventions), int(offsets[-1]) + 1
        self._logs = study.kept(key, lambda _: np.full(count, np.nan), 8 * count)

    def apart(self, cases: Cases) -> Floats:
        """Return the ln P(evidence) that each case would have if its findings were independent."""
        rows, variables = (self._study.findings(cases) & (cases.states >= 0)).nonzero()
        columns = self._offsets[variables] + cases.states[rows, variables]
        soft = {v: np.arange(self._offsets[v], self._offsets[v + 1]) for v in cases.weights}
        self._learn(np.concatenate([columns, *soft.values(), [len(self._logs) - 1]]), cases)
        log_z = self._logs[-1]
        totals: Floats = np.bincount(rows, self._logs[columns] - log_z, cases.size) + log_z
        for variable, own in soft.items():
            weighted = normalised(np.log(cases.weights[variable].T) + self._logs[own, None])[1]
            totals += np.where(cases.is_weighted(variable), weighted - log_z, 0)
        return totals

    def _learn(self, columns: Indices, cases: Cases) -> None:
        set_variables = self._study.set_variables
        for group in _groups(np.unique(columns[np.isnan(self._logs[columns])]), cases):
            states = np.full((len(group), cases.states.shape[1]), UNOBSERVED, cases.states.dtype)
            (rows,) = (group < self._offsets[-1]).nonzero()
            variables = self._offsets.searchsorted(group[rows], side="right") - 1
            states[rows, variables] = group[rows] - self._offsets[variables]
            states[:, set_variables] = cases.states[0, set_variables]
            self._logs[group] = self._study.marginals(Cases(states), []).logs[:, 0]
