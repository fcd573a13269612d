"""Answering the cases of several calls in one run of an engine."""

from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from bnjax.model import effort
from bnjax.model.approximation import EXACT_METHODS
from bnjax.model.cases import Cases
from bnjax.model.questions import Answer, Task
from bnjax_service.server.forms import Form
from bnjax_service.server.models import ServedModel

# A call with more cases fills the kernel's tiles by itself.
_MOST_CASES_TO_SHARE = 64
# Where "auto" turns to sampling it has to prepare, and that splits a batch.
_SHARED_METHODS = (*EXACT_METHODS, "auto")
# Writing a byte of a reply takes as long as this many multiplications.
_WEIGHT_WORK = 80
_REPLY_BYTE_WORK = 10


class Share:
    """A call's cases, to be answered alone or with others that have the same ``key``.

    Args:
        finish: What to make of the answer. By default one serialised `QueryResponse`.
    """

    __slots__ = ("cases", "finish", "first_row", "form", "key", "model")

    def __init__(
        self,
        model: ServedModel,
        form: Form,
        cases: Cases,
        first_row: int,
        finish: Callable[[Answer], object] | None,
    ) -> None:
        self.model, self.form, self.cases = model, form, cases
        self.first_row, self.finish = first_row, finish
        question = form.question
        # Exact draws depend on a case's row, and samplers gain nothing from company.
        is_alone = question.task is Task.SAMPLE or question.method not in _SHARED_METHODS
        self.key: Hashable = object()
        if not is_alone and cases.size <= _MOST_CASES_TO_SHARE:
            # The plan for a MAP, which decides its ties, can depend on what a batch observes.
            is_partial = question.task is Task.MAP and question.targets is not model.engine.domain
            pattern = (cases.states >= 0).tobytes() if is_partial else None
            self.key = (form, finish is None, bool(cases.weights), pattern)


def answer_together(shares: Sequence[Share]) -> list[object]:
    """Return what each of some shares with one key is waiting for."""
    first = shares[0]
    form, engine = first.form, first.model.engine
    cases = first.cases if len(shares) == 1 else _joined([share.cases for share in shares])
    effort.spend(cases.size * form.encoder.case_bytes * _REPLY_BYTE_WORK)
    answer = engine.answer(form.question, cases, first.first_row)
    ends = list(accumulate((share.cases.size for share in shares), initial=0))
    if first.finish is None:
        replies = form.encoder.encode_parts(answer, ends)
        return [b"".join([*chunks, form.signature]) for chunks in replies]
    return [
        share.finish and share.finish(answer.take(slice(*rows)))
        for share, rows in zip(shares, pairwise(ends), strict=True)
    ]


def _joined(batches: list[Cases]) -> Cases:
    states = np.concatenate([batch.states for batch in batches])
    # Every row gets weights for each variable that any of the calls weighs.
    widths = {v: given.shape[1] for batch in batches for v, given in batch.weights.items()}
    effort.spend(len(states) * sum(widths.values()) * _WEIGHT_WORK)
    weights, start = {}, 0
    for batch in batches:
        for variable, given in batch.weights.items():
            if variable not in weights:
                weights[variable] = np.ones((len(states), given.shape[1]))
            weights[variable][start : start + batch.size] = given
        start += batch.size
    return Cases(states, dict(sorted(weights.items())))
