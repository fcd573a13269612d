"""From a request's bytes to evidence arrays, within the server's limits."""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeVar

from google.protobuf.message import DecodeError, Message

from bnjax.errors import InvalidQuery, TooLarge
from bnjax.model import effort
from bnjax.model.cases import Cases
from bnjax_service.codec.named import findings_of
from bnjax_service.codec.packed import unpack_cases
from bnjax_service.codec.statuses import StaleEvidence
from bnjax_service.codec.wire import runs
from bnjax_service.server.models import ServedModel
from bnjax_service.v1 import inference_pb2 as pb

# In multiplications, the time to read a case by name, which can be as short as two bytes.
_CASE_WORK = 3000
_RUN_BYTES = 1 << 16
_SPLIT = "send fewer at a time, in several calls or as several queries of a QueryStream"
_M = TypeVar("_M", bound=Message)


class HasCases(Protocol):
    """A request with evidence in either manner."""

    @property
    def cases(self) -> Sequence[pb.Case]: ...

    @property
    def packed_cases(self) -> pb.PackedCases: ...

    def HasField(self, field_name: Literal["packed_cases"]) -> bool: ...


def parse(kind: type[_M], data: bytes, most_cases: int) -> _M:
    """Return the request in some bytes, or raise `InvalidQuery` or `TooLarge`."""
    try:
        if len(data) <= _RUN_BYTES:
            return _strictly(kind, data)
        _merge(request := kind(), memoryview(data), most_cases)
    except (DecodeError, IndexError):
        raise InvalidQuery(f"the request is not a valid {kind.__name__} message") from None
    return request


def _strictly(kind: type[_M], data: bytes) -> _M:
    # Ignoring an option from a newer schema would answer another question than was asked.
    request = kind.FromString(data)
    size = request.ByteSize()
    request.DiscardUnknownFields()
    if request.ByteSize() < size:
        raise InvalidQuery("the request has a field that this server does not know")
    return request


def _merge(request: Message, data: memoryview, most_cases: int) -> None:
    """Parse a run at a time. In one go, it would hold the GIL and take memory past any limit."""
    for run, number, content in runs(data, _RUN_BYTES):
        effort.spend(0)
        field = request.DESCRIPTOR.fields_by_number.get(number)
        part = field and getattr(request, field.name)
        if isinstance(part, Message) and content:
            _merge(part, content, most_cases)
        elif field and isinstance(part, bytes) and content:
            setattr(request, field.name, bytes(content))
        else:
            _strictly(type(request), bytes(run))
            request.MergeFromString(bytes(run))
        if len(getattr(request, "cases", ())) > most_cases:
            raise TooLarge(f"the request has more than the limit of {most_cases:,} cases; {_SPLIT}")


def read_cases(model: ServedModel, request: HasCases, first_row: int) -> Cases:
    """Return a request's cases. With none, there is one that observes nothing."""
    engine, packed = model.engine, request.packed_cases
    _check_size(model, max(packed.count, len(request.cases)), len(engine.domain.sizes))
    if request.HasField("packed_cases"):
        if request.cases:
            raise InvalidQuery("give either cases or packed_cases, not both")
        if packed.states_hash != model.description.states_hash:
            raise StaleEvidence(
                f"the variables or states of {model.name!r} are not those that the evidence "
                "was packed for; fetch the model again, with client.model or DescribeModel"
                if packed.states_hash
                else "packed_cases needs the states_hash of the description that it follows"
            )
        return unpack_cases(packed, engine, first_row)
    effort.spend(len(request.cases) * (_CASE_WORK + len(engine.domain.sizes)))
    findings = findings_of(request.cases or [pb.Case()], first_row)
    if any(isinstance(case, dict) for case in findings):
        # One case's weights on a variable take 8 bytes a state in every case.
        _check_size(model, len(findings), 8 * engine.domain.offsets[-1])
    return engine.encoder.encode(findings, first_row)


def _check_size(model: ServedModel, count: int, cells_a_case: int) -> None:
    settings = model.settings
    if count > (most := min(settings.max_cases, settings.max_request_bytes // cells_a_case)):
        raise TooLarge(
            f"the request has {count:,} cases, and the limit for this model is {most:,}; {_SPLIT}"
        )
