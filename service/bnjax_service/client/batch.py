"""Getting a batch answered: in one message, by a stream, or in parts by several replicas."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from grpc import StatusCode

from bnjax.model.cases import Cases
from bnjax.model.questions import Answer, Question
from bnjax_service.client.call import Call
from bnjax_service.client.replicas import Replicas
from bnjax_service.codec.packed import unpack_answer
from bnjax_service.codec.statuses import ServerError
from bnjax_service.v1 import inference_pb2 as pb
from bnjax_service.v1.inference_pb2_grpc import InferenceServiceStub

# A call whose evidence and answer together pass this goes by the stream.
_UNARY_BYTES = 1 << 20
_REQUEST_BYTES = 4 << 20
_REQUEST_CASES = 1 << 16
# The fewest variables, over all cases and samples, that repay an RPC of their own.
_PART_CELLS = 1 << 17
# With two, a replica computes one part while the other travels.
_PARTS_A_REPLICA = 2


class VersionsMixed(ServerError):
    """Parts of one answer came from different versions of the model."""

    def __init__(self) -> None:
        super().__init__("the model changed during the call; ask again", StatusCode.ABORTED)


@dataclass
class Batch:
    """A question about some cases, and the answer to fill in.

    Attributes:
        request: Gives the request for some of the cases, and the row of the first.
    """

    question: Question
    cases: Cases
    answer: Answer
    request: Callable[[Cases, int], pb.QueryRequest]

    def fetch(self, replicas: Replicas, call: Call) -> str:
        """Fill in the answer, and return the hash of the one model version that gave it."""
        size = self.cases.size
        if size > 1 and (most := self._cells // _PART_CELLS) > 1 and (n := replicas.count()) > 1:
            hashes = self._split(replicas, call, min(most, n))
            if len(hashes) == 1:
                return hashes.pop()
            # Replicas can differ for as long as a rollout takes, so one of them answers it all.
        elif size * self.cases.case_bytes + self.answer.values.nbytes <= _UNARY_BYTES:
            reply: pb.QueryResponse = replicas.unary(call, "Query", self.request(self.cases, 0))
            _check_complete(self.answer, unpack_answer(reply.packed_results, self.answer, 0, 0))
            return reply.content_hash
        return replicas.persist(call, partial(self._stream, call, range(size)))

    @property
    def _cells(self) -> int:
        """A floor on the work, since the client does not know the plan."""
        approximation = self.question.approximation
        passes = max(approximation.most_samples if approximation else 1, self.question.repeats)
        return int(self.cases.states.size * passes)

    @property
    def _cases_a_request(self) -> int:
        return min(max(_REQUEST_BYTES // self.cases.case_bytes, 1), _REQUEST_CASES)

    def _split(self, replicas: Replicas, call: Call, ways: int) -> set[str]:
        rows = range(self.cases.size)
        step = min(-(-len(rows) // ways), self._cases_a_request)
        branch = Call(call.seconds_left, is_cancellable=True)

        def fetch(first: int) -> str:
            return replicas.persist(branch, partial(self._stream, branch, rows[first:][:step]))

        # The first part to fail, in order, ends the others.
        with ThreadPoolExecutor(ways * _PARTS_A_REPLICA, "bnjax-part") as pool, call.owning(branch):
            return set(pool.map(fetch, rows[::step]))

    def _stream(self, call: Call, rows: range, stub: InferenceServiceStub) -> str:
        part = slice(rows.start, rows.stop)
        cases, answer, step = self.cases.take(part), self.answer.take(part), self._cases_a_request
        blocks = (cases.take(slice(first, first + step)) for first in range(0, len(rows), step))
        # The server counts on from `first_case` by the cases that the stream has had.
        requests = (pb.QueryStreamRequest(query=self.request(b, rows.start)) for b in blocks)
        replies = stub.QueryStream(requests, timeout=call.seconds_left)
        hashes, received = set(), 0
        with call.owning(replies):
            for reply in replies:
                hashes.add(reply.answer.content_hash)
                if len(hashes) > 1:
                    raise VersionsMixed
                packed = reply.answer.packed_results
                received += unpack_answer(packed, answer, reply.first_case, reply.first_column)
        _check_complete(answer, received)
        return hashes.pop()


def _check_complete(answer: Answer, received: int) -> None:
    if received != answer.values.size + answer.logs.size:
        raise ServerError("the server's answer is incomplete", StatusCode.DATA_LOSS)
