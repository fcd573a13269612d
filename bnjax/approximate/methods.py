"""Answering a batch by an approximate method, a few cases at a time."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bnjax.approximate.draws import Draws
from bnjax.approximate.findings import Findings
from bnjax.approximate.forward import likelihood_weighting, rejection
from bnjax.approximate.gibbs import gibbs
from bnjax.approximate.importance import importance, propose
from bnjax.approximate.loopy import loopy
from bnjax.approximate.model import Model
from bnjax.approximate.request import Request
from bnjax.approximate.tally import Estimate
from bnjax.approximate.witness import is_contradicted
from bnjax.errors import InvalidQuery
from bnjax.executor.segments import Indices
from bnjax.model import effort
from bnjax.model.approximation import METHODS, Approximation, Problem
from bnjax.model.cases import Cases
from bnjax.model.domain import UNOBSERVED
from bnjax.model.progress import Watcher, progress_of
from bnjax.model.questions import Answer, Question, Task

_FORWARD = ("rejection", "likelihood_weighting")
# Cases that are each this little work run together, unless too few are left to fill a tile.
_TILE, _FEWEST_TILED = 16, 6
_TILED_DRAWS, _TILED_COLUMNS = 1 << 17, 1 << 10
# Below this many effective samples for each, a proposal does worse than a chain that mixes.
_GOOD_EFFICIENCY = 0.05


def approximate(
    model: Model, question: Question, cases: Cases, targets: tuple[int, ...], rows: Indices
) -> Answer:
    """Answer each case as if it were alone. Only draws depend on the cases' ``rows``."""
    if question.method in _FORWARD and not model.structure.is_directed:
        raise InvalidQuery(
            f"{question.method} needs a Bayesian network, and this model's factors have no "
            "direction; use method='importance'"
        )
    dtype = cases.states.dtype if question.task.gives_states else np.dtype(np.float64)
    answer = Answer.empty(cases.size, question.columns, question.logs, dtype)
    with progress_of(question.method) as watcher:
        for first, tile in _tiles(model, question, cases.size):
            own = np.arange(first, min(first + tile, cases.size))
            findings = Findings.of(cases.take(np.resize(own, tile)), model.layout)
            report = _Reporter(watcher, first, len(own), cases.size)
            request = _request(model, question, findings, targets, int(rows[first]), dtype, report)
            method, estimate = _estimate(request, question)
            answer.put(own, _packed(request, method, estimate).take(slice(len(own))))
            report(1)
    return answer


@dataclasses.dataclass
class _Reporter:
    watcher: Watcher
    done: int
    count: int
    total: int

    def __call__(self, share: float) -> None:
        effort.spend(0)
        self.watcher(self.done + self.count * min(share, 1), self.total)


def _tiles(model: Model, question: Question, count: int) -> Iterator[tuple[int, int]]:
    """Yield the first case and the width of each run. No answer depends on the width."""
    settings = question.approximation
    assert settings is not None
    is_little = (
        question.method in _FORWARD
        and question.task is Task.MARGINALS
        and not settings.is_open_ended
        and settings.most_samples * len(model.structure.sizes) <= _TILED_DRAWS
        and len(model.layout.states) <= _TILED_COLUMNS
    )
    tiled = range(0, count - _FEWEST_TILED + 1 if is_little else 0, _TILE)
    yield from ((first, _TILE) for first in tiled)
    yield from ((first, 1) for first in range(len(tiled) * _TILE, count))


def _request(
    model: Model,
    question: Question,
    findings: Findings,
    targets: tuple[int, ...],
    row: int,
    dtype: np.dtype[Any],
    report: _Reporter,
) -> Request:
    settings, draws = question.approximation or Approximation(), None
    salt: tuple[int, ...] = (question.seed,)
    if question.task is Task.SAMPLE:
        salt += (row,)
        draws = Draws(question.repeats, len(targets), dtype, int(findings.keys(*salt)[0]))
        settings = settings._replace(samples=question.most_samples)
    return Request(
        model,
        question.task,
        targets,
        findings,
        settings,
        question.check,
        salt,
        report,
        draws,
        time.perf_counter(),
    )


def _estimate(request: Request, question: Question) -> tuple[str, Estimate]:
    if question.method == "auto":
        return _best(request)
    set_variables = tuple(variable for variable, _ in question.interventions)
    methods: dict[str, Callable[[Request], Estimate]] = {
        "rejection": partial(rejection, set_variables=set_variables),
        "likelihood_weighting": likelihood_weighting,
        "importance": importance,
        "gibbs": partial(gibbs, is_contradicted=partial(is_contradicted, request)),
        "loopy": loopy,
    }
    return question.method, methods[question.method](request)


def _best(request: Request) -> tuple[str, Estimate]:
    """Try importance sampling first if its proposal is good, and otherwise Gibbs sampling."""
    proposal = propose(request)
    attempts = [("importance", partial(importance, request, proposal))]
    if request.targets and proposal.efficiency < 1:
        witness = partial(is_contradicted, request, proposal=proposal)
        attempts.append(("gibbs", partial(gibbs, request, witness)))
    if proposal.efficiency < _GOOD_EFFICIENCY:
        attempts.reverse()
    for method, attempt in attempts:
        if request.draws:
            request.draws.clear()
        if not (estimate := attempt()).problems[0] or not request.check:
            return method, estimate
    return method, estimate


def _packed(request: Request, method: str, estimate: Estimate) -> Answer:
    """Return an estimate as an answer, with no numbers where it is refused."""
    problems = estimate.problems
    if not request.check:
        problems = np.where(problems == Problem.NO_WEIGHT, problems, Problem.NONE)
    logs = np.stack(np.broadcast_arrays(*estimate[2:-1], METHODS.index(method), problems), axis=1)
    logs[problems > 0, :2] = math.nan
    if request.draws:
        states = np.array(UNOBSERVED) if problems[0] else request.draws.kept()
        return Answer(states.reshape(1, -1), logs)
    values = np.stack(estimate[:2], axis=2).reshape(len(logs), -1)
    values[problems > 0] = math.nan
    return Answer(values, logs)
