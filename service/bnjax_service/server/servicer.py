"""The calls of `InferenceService`.

Handlers take and give bytes, so that parsing and serialising happen on worker threads with
the inference, and never on the event loop.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Executor
from itertools import islice
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from bnjax.errors import InvalidQuery
from bnjax.model.names import quote, suggest
from bnjax_service.codec.statuses import UnknownModel, status_of
from bnjax_service.server.models import ServedModel
from bnjax_service.server.queries import PendingQuery
from bnjax_service.v1 import inference_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["InferenceService"].full_name

_PIECES_A_TURN = 16
_log = logging.getLogger(__name__)
_M = TypeVar("_M", bound=Message)
_T = TypeVar("_T")
_Context = grpc.aio.ServicerContext[bytes, bytes]


class Servicer:
    """Answers calls about some models, computing on ``workers``."""

    def __init__(self, models: Mapping[str, ServedModel], workers: Executor) -> None:
        self._models = models
        self._workers = workers

    def handler(self) -> grpc.GenericRpcHandler:
        """Return the handler to add to a server."""
        methods: dict[str, Any] = {
            "ListModels": self._unary(self._list_models),
            "DescribeModel": self._unary(self._describe_model),
            "Query": self._unary(self._query),
            "Explain": self._unary(self._explain),
            "QueryStream": grpc.stream_stream_rpc_method_handler(self._query_stream),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    def _list_models(self, data: bytes) -> bytes:
        _parse(pb.ListModelsRequest, data)
        summaries = [
            pb.ModelSummary(name=name, variable_count=len(model.description.variables))
            for name, model in self._models.items()
        ]
        return pb.ListModelsResponse(models=summaries).SerializeToString()

    def _describe_model(self, data: bytes) -> bytes:
        request = _parse(pb.DescribeModelRequest, data)
        return self._model(request.model).description.SerializeToString()

    def _query(self, data: bytes) -> bytes:
        return self._pending(_parse(pb.QueryRequest, data), first_case=0).answer()

    def _explain(self, data: bytes) -> bytes:
        request = _parse(pb.ExplainRequest, data)
        return self._pending(request.query, first_case=0).explain(list(request.order))

    async def _query_stream(self, requests: AsyncIterator[bytes], context: _Context) -> None:
        def read(data: bytes, first_case: int) -> PendingQuery:
            return self._pending(_parse(pb.QueryStreamRequest, data).query, first_case)

        first_case = 0
        async for data in requests:
            query = await self._compute(context, read, data, first_case)
            pieces = query.pieces()
            messages: list[bytes]
            while messages := await self._compute(context, list, islice(pieces, _PIECES_A_TURN)):
                for message in messages:
                    await context.write(message)
            first_case += query.count

    def _pending(self, request: pb.QueryRequest, first_case: int) -> PendingQuery:
        return PendingQuery(self._model(request.model), request, first_case)

    def _model(self, name: str) -> ServedModel:
        if name not in self._models:
            raise UnknownModel(f"there is no model {quote(name)}; {suggest(name, self._models)}")
        return self._models[name]

    def _unary(self, function: Callable[[bytes], bytes]) -> Any:
        async def call(data: bytes, context: _Context) -> bytes:
            return await self._compute(context, function, data)

        return grpc.unary_unary_rpc_method_handler(call)

    async def _compute(self, context: _Context, function: Callable[..., _T], *arguments: Any) -> _T:
        """Run a function on a worker, and end the call with the right status if it fails."""
        try:
            return await asyncio.wrap_future(self._workers.submit(function, *arguments))
        except Exception as error:
            code, details, trailers = status_of(error)
            if code == grpc.StatusCode.INTERNAL:
                _log.exception("a call failed")
            await context.abort(code, details, trailers)


def _parse(kind: type[_M], data: bytes) -> _M:
    with contextlib.suppress(DecodeError):
        return kind.FromString(data)
    raise InvalidQuery(f"the request is not a valid {kind.__name__} message")
