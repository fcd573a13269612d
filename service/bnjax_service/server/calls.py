"""A call that is under way, and the memory that all such calls hold."""

import threading

from bnjax.errors import TooLarge
from bnjax_service.codec.statuses import Overloaded
from bnjax_service.server.models import Catalog, ServedModel

# Large calls leave the last eighth of the memory to those that hold less than this.
SMALL_BYTES = 1 << 18


class Ledger:
    """Counts the bytes that calls hold, up to a limit. Safe between threads."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.lock = threading.Lock()


class Call:
    """What one call holds. It sees one version of each model from start to end."""

    def __init__(self, catalog: Catalog, ledger: Ledger) -> None:
        self.model_name = ""
        self.held = 0
        self.catalog, self._ledger = catalog, ledger
        self._models: dict[str, ServedModel] = {}
        self._is_over = False

    def model(self, name: str) -> ServedModel:
        """Return a model, or raise `UnknownModel`."""
        if (model := self._models.get(name)) is None:
            model = self._models[name] = self.catalog.find(name)
        self.model_name = name
        return model

    def hold(self, size: int) -> None:
        """Set more bytes aside, or raise `Overloaded`, or `TooLarge` if they could never fit."""
        ledger, total = self._ledger, self.held + size
        limit = ledger.limit if total < SMALL_BYTES else ledger.limit - ledger.limit // 8
        if total > limit:
            raise TooLarge(
                f"the query would take {total:,} bytes, and the server's limit is {limit:,}; "
                "ask for fewer cases or variables at a time"
            )
        with ledger.lock:
            if ledger.used + size > limit:
                raise Overloaded("the server is overloaded: its memory is taken; try again")
            if not self._is_over:  # A worker may get here after the call is cancelled.
                ledger.used += size
                self.held += size

    def release(self, is_over: bool = True) -> None:
        """Give back all the bytes, at the end of the call or of one of its queries."""
        with self._ledger.lock:
            self._ledger.used -= self.held
            self.held, self._is_over = 0, is_over
