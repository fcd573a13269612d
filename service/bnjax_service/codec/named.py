"""Evidence and answers by name.

Building a message for each variable of each case would take far longer than the inference. But
serialised messages merge when they are joined, so answers are put together from pieces that are
serialised once for each model.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bnjax.errors import InvalidQuery
from bnjax.model.approximation import Diagnostics
from bnjax.model.domain import Domain
from bnjax.model.evidence import Likelihood, with_findings
from bnjax.model.questions import Answer, Question, Task
from bnjax_service.codec.packed import FLOAT, method_of, statuses_of
from bnjax_service.codec.wire import field_header, nested
from bnjax_service.v1 import inference_pb2 as pb

_RESULTS = pb.QueryResponse.RESULTS_FIELD_NUMBER
# Each of these pieces ends with its value.
_STATUS = pb.CaseResult(status=pb.STATUS_OK).SerializeToString()
_LOG_EVIDENCE = pb.CaseResult(log_evidence=0).SerializeToString()
_OVERHEAD = 16
_DIAGNOSTICS_BYTES = 200


def findings_of(cases: Sequence[pb.Case], first_row: int) -> list[Mapping[str, object]]:
    """Return each case as the library takes it."""
    findings: list[Mapping[str, object]] = []
    for row, case in enumerate(cases, start=first_row):
        try:
            findings.append(_every_kind(case) if case.one_of or case.likelihoods else case.evidence)
        except InvalidQuery as error:
            raise InvalidQuery(f"row {row}: {error}") from None
    return findings


def _every_kind(case: pb.Case) -> dict[str, object]:
    sets = [(name, set(states.states)) for name, states in case.one_of.items()]
    likelihoods = [(name, Likelihood(given.weights)) for name, given in case.likelihoods.items()]
    return with_findings(case.evidence, [*sets, *likelihoods])


class Pieces:
    """The serialised parts that answers about a model's variables are made of."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self.marginals, self.descriptions = {}, {}
        for name, states in domain.states.items():
            zeros = pb.Distribution(probabilities=[0] * len(states))
            self.marginals[name] = pb.CaseResult(marginals={name: zeros}).SerializeToString()
            description = pb.QueryResponse(variables=[pb.Variable(name=name, states=states)])
            self.descriptions[name] = description.SerializeToString()

    @cached_property
    def states(self) -> dict[str, list[bytes]]:
        """For each state of each variable, its entry of an `Assignment`."""
        return {
            name: [pb.Assignment(states={name: state}).SerializeToString() for state in states]
            for name, states in self._domain.states.items()
        }


def named_encoder(
    question: Question, pieces: Pieces
) -> "ProbabilityEncoder | EstimateEncoder | AssignmentEncoder":
    """Return what serialises the answers to a question by name."""
    if question.task.gives_states:
        return AssignmentEncoder(question, pieces)
    kind = ProbabilityEncoder if question.approximation is None else EstimateEncoder
    return kind(question, pieces)


class ProbabilityEncoder:
    """Serialises marginals or joints. Cases all have one layout, so NumPy fills in a template."""

    def __init__(self, question: Question, pieces: Pieces) -> None:
        self._question, self._pieces = question, pieces
        self._is_joint = question.task is Task.JOINT
        marginals = (len(pieces.marginals[name]) for name in question.targets.variables)
        size = FLOAT.itemsize * question.columns if self._is_joint else sum(marginals)
        self.case_bytes = _OVERHEAD + size

    def cuts(self, size: int) -> list[int]:
        """Return the first columns of the parts, of about ``size`` bytes, of one case's answer."""
        targets = self._question.targets
        if self._is_joint:
            return list(range(0, self._question.columns, size // FLOAT.itemsize))
        cuts, filled = [0], 0
        for name, offset in zip(targets.variables, targets.offsets, strict=False):
            if filled > size:
                cuts.append(offset)
                filled = 0
            filled += len(self._pieces.marginals[name]) + len(self._pieces.descriptions[name])
        return cuts

    def encode(self, answer: Answer, columns: slice) -> bytes:
        """Return some columns of an answer as a serialised `QueryResponse`."""
        targets, values = self._question.targets, answer.values[:, columns]
        if self._is_joint:
            names, sizes = targets.variables, values.shape[1:]
            parts = [nested(pb.CaseResult.JOINT_FIELD_NUMBER, bytes(FLOAT.itemsize * sizes[0]))]
        else:
            chosen = slice(
                *(bisect_left(targets.offsets, c) for c in (columns.start, columns.stop))
            )
            names, sizes = targets.variables[chosen], targets.sizes[chosen]
            parts = [self._pieces.marginals[name] for name in names]
        numbers = np.ascontiguousarray(np.hstack([answer.logs, values]), FLOAT)
        cases = _filled(
            [_LOG_EVIDENCE, *parts], [1, *sizes], numbers, statuses_of(self._question, answer)
        )
        method = pb.QueryResponse(method=method_of(self._question, answer)).SerializeToString()
        return b"".join([cases.data, *map(self._pieces.descriptions.__getitem__, names), method])


def _filled(
    parts: list[bytes], sizes: list[int], numbers: NDArray[np.float64], statuses: NDArray[np.uint8]
) -> NDArray[np.uint8]:
    """Return a result for each row of numbers. Each part ends with room for so many of them."""
    part_ends = np.cumsum([len(part) for part in parts])
    start = field_header(_RESULTS, len(_STATUS) + int(part_ends[-1])) + _STATUS
    lengths = FLOAT.itemsize * np.array(sizes)
    places = (len(start) + part_ends - lengths.cumsum()).repeat(lengths) + np.arange(lengths.sum())
    cases = np.tile(np.frombuffer(b"".join([start, *parts]), np.uint8), (len(numbers), 1))
    cases[:, len(start) - 1] = statuses
    cases[:, places] = numbers.view(np.uint8)
    return cases


class EstimateEncoder:
    """Serialises approximate marginals or joints, which take far longer to find than to send."""

    def __init__(self, question: Question, pieces: Pieces) -> None:
        self._question, self._pieces = question, pieces
        self._bare = ProbabilityEncoder(question._replace(approximation=None), pieces)
        self.case_bytes = _overhead(question) + 2 * self._bare.case_bytes

    def cuts(self, size: int) -> list[int]:
        """Return the first columns of the parts, of about ``size`` bytes, of one case's answer."""
        return [2 * column for column in self._bare.cuts(size // 2)]

    def encode(self, answer: Answer, columns: slice) -> bytes:
        """Return some columns of an answer as a serialised `QueryResponse`."""
        question, is_joint = self._question, self._question.task is Task.JOINT
        spans = {
            name: span
            for name, span in question.targets.columns.items()
            if is_joint or columns.start <= 2 * span.start < columns.stop
        }
        response = pb.QueryResponse(method=method_of(question, answer))
        for values, logs, status in zip(
            answer.values, answer.logs.tolist(), statuses_of(question, answer).tolist(), strict=True
        ):
            result = response.results.add(
                status=status, log_evidence=logs[0], diagnostics=_diagnostics(question, logs)
            )
            if is_joint:
                result.joint.extend(values[columns][::2].tolist())
                result.joint_stderr.extend(values[columns][1::2].tolist())
                continue
            probabilities, errors = values[::2].tolist(), values[1::2].tolist()
            for name, span in spans.items():
                result.marginals[name].probabilities.extend(probabilities[span])
                result.marginals[name].stderr.extend(errors[span])
        descriptions = map(self._pieces.descriptions.__getitem__, spans)
        return b"".join([response.SerializeToString(), *descriptions])


def _overhead(question: Question) -> int:
    return _OVERHEAD if question.approximation is None else _DIAGNOSTICS_BYTES


def _diagnostics(question: Question, logs: list[float]) -> pb.Diagnostics | None:
    if question.approximation is None:
        return None
    return pb.Diagnostics(**Diagnostics.of(np.array(logs))._asdict())


class AssignmentEncoder:
    """Serialises samples or most probable assignments."""

    def __init__(self, question: Question, pieces: Pieces) -> None:
        self._question = question
        entries = [pieces.states[name] for name in question.targets.variables]
        self._entries = np.array([entry for states in entries for entry in states], object)
        self._offsets = np.array(question.targets.offsets[:-1])
        self._assignment_bytes = _OVERHEAD + sum(max(map(len, states)) for states in entries)
        self.case_bytes = _overhead(question) + question.repeats * self._assignment_bytes

    def cuts(self, size: int) -> list[int]:
        """Return the first columns of the parts, of about ``size`` bytes, of one case's answer."""
        step = max(size // self._assignment_bytes, 1) * len(self._offsets)
        return list(range(0, max(self._question.columns, 1), step))

    def encode(self, answer: Answer, columns: slice) -> bytes:
        """Return some columns of an answer as a serialised `QueryResponse`."""
        width, is_ranked = len(self._offsets), self._question.task is Task.MAP
        results = []
        for values, logs, status in zip(
            answer.values[:, columns],
            answer.logs.tolist(),
            statuses_of(self._question, answer).tolist(),
            strict=True,
        ):
            states = values.reshape(-1, width)
            entries = self._entries[states[states[:, 0] >= 0] + self._offsets].tolist()
            parts = [
                pb.CaseResult(
                    status=status,
                    log_evidence=None if is_ranked else logs[0],
                    diagnostics=_diagnostics(self._question, logs),
                ).SerializeToString()
            ]
            for rank, assignment in enumerate(entries, start=columns.start // width):
                if is_ranked:
                    assignment.append(pb.Assignment(log_probability=logs[rank]).SerializeToString())
                parts.append(nested(pb.CaseResult.ASSIGNMENTS_FIELD_NUMBER, b"".join(assignment)))
            results.append(nested(_RESULTS, b"".join(parts)))
        method = pb.QueryResponse(method=method_of(self._question, answer)).SerializeToString()
        return b"".join([*results, method])
