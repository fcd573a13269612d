"""A model on a server."""

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from bnjax.model.answerer import Answerer
from bnjax.model.cases import Cases
from bnjax.model.domain import Domain
from bnjax.model.explanation import Explanation
from bnjax.model.network_graph import NetworkGraph
from bnjax.model.questions import Answer, Question
from bnjax.model.results import Result
from bnjax_service.client.batch import Batch, VersionsMixed
from bnjax_service.client.call import Call, checked_timeout
from bnjax_service.client.replicas import Replicas
from bnjax_service.codec.models import read_explanation
from bnjax_service.codec.packed import pack_cases
from bnjax_service.codec.questions import write_question
from bnjax_service.v1 import inference_pb2 as pb

# The remote and asyncio models get their queries from this list, and so spell none of them out.
QUERIES = tuple(
    name
    for name, _ in inspect.getmembers(Answerer, inspect.isfunction)
    if not name.startswith("_") and name not in Answerer.__abstractmethods__
)


class RemoteModel(Answerer):
    """A model on a server, with the ``variables`` and ``states`` of a network.

    Attributes:
        graph: Has the parents, and answers structural questions. A Markov network has None.
        content_hash: The content hash of the version that was described. The server may load
            another since, so each result has the ``content_hash`` of the one that answered.
        timeout: The seconds that each query may take, or None.
    """

    def __init__(
        self,
        replicas: Replicas,
        name: str,
        description: pb.DescribeModelResponse,
        timeout: float | None,
    ) -> None:
        super().__init__(Domain({v.name: list(v.states) for v in description.variables}))
        self.name = name
        self.content_hash = description.content_hash
        self.timeout = timeout
        parents = {v.name: tuple(v.parents) for v in description.variables}
        self.graph = None if description.undirected else NetworkGraph(self.domain, parents)
        self._replicas = replicas
        self._states_hash = description.states_hash

    def with_timeout(self, seconds: float | None) -> Self:
        """Return this model with another timeout. It makes no call."""
        model = copy.copy(self)
        model.timeout = checked_timeout(seconds)
        return model

    def answer(self, question: Question, cases: Cases, first_row: int = 0) -> Answer:
        """Answer a batch that ``encoder`` made. ``first_row`` is its place in a longer one."""
        dtype = self.encoder.dtype if question.task.gives_states else np.dtype(np.float64)
        answer = Answer.empty(cases.size, question.columns, question.logs, dtype)
        batch = Batch(
            question,
            cases,
            answer,
            lambda some, row: self._request(question, some, first_row + row),
        )
        call = Call.current(self.timeout)
        _note_version(call, batch.fetch(self._replicas, call))
        return answer

    def explanation(self, question: Question, cases: Cases, order: Sequence[int]) -> Explanation:
        """Explain the server's plan for a batch that ``encoder`` made."""
        names = [self.variables[position] for position in order]
        request = pb.ExplainRequest(query=self._request(question, cases), order=names)
        return read_explanation(self._ask("Explain", request))

    def _ask(self, method: str, request: object) -> Any:
        """Return the reply to one request, given the name of the service's method."""
        call = Call.current(self.timeout)
        reply = self._replicas.unary(call, method, request)
        if hasattr(reply, "content_hash"):
            _note_version(call, reply.content_hash)
        return reply

    def _request(self, question: Question, cases: Cases, first_row: int = 0) -> pb.QueryRequest:
        request = write_question(question, self.domain)
        request.model, request.packed_cases.states_hash = self.name, self._states_hash
        request.first_case = first_row
        pack_cases(cases, self.domain, request.packed_cases)
        return request


def _note_version(call: Call, content_hash: str) -> None:
    if call.content_hash not in (None, content_hash):
        raise VersionsMixed
    call.content_hash = content_hash


def _as_one_call(query: Callable[..., Any]) -> Callable[..., Any]:
    """Give all the RPCs of a query one deadline, and name the version in its results."""

    @functools.wraps(query)
    def remote_query(self: RemoteModel, /, *arguments: Any, **options: Any) -> Any:
        call = Call.current(self.timeout)
        returned = call.run(query, self, *arguments, **options)
        for result in returned if isinstance(returned, list) else [returned]:
            if isinstance(result, Result):
                result.content_hash = call.content_hash
        return returned

    return remote_query


for _name in QUERIES:
    setattr(RemoteModel, _name, _as_one_call(getattr(RemoteModel, _name)))
