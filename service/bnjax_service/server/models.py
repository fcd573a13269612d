"""The models that are being served."""

import hashlib
import logging
import pickle
import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bnjax.errors import TooLarge
from bnjax.model.domain import UNOBSERVED
from bnjax.model.names import quote, suggest
from bnjax.queries.engine import Engine
from bnjax_service.codec.models import describe
from bnjax_service.codec.named import Pieces
from bnjax_service.codec.statuses import UnknownModel
from bnjax_service.server import logs
from bnjax_service.server.forms import Forms
from bnjax_service.server.settings import Settings

_WARM_BATCHES = (1, 64)


class ServedModel:
    """One version of a model: its engine, with what is needed to speak for it.

    Args:
        content: The file that it was read from, if any.
    """

    def __init__(self, name: str, engine: Engine, settings: Settings, content: bytes = b"") -> None:
        self.name = name
        self.engine = engine
        self.settings = settings
        self.content_hash = hashlib.sha256(content or pickle.dumps(engine.network)).hexdigest()
        self.description = describe(engine.network)
        self.description.content_hash = self.content_hash
        self.forms = Forms(engine, Pieces(engine.domain), self.content_hash, settings)
        self.last_used = time.monotonic()

    def warm(self) -> None:
        """Plan and compile for one case and for a batch, so that first calls are fast."""
        try:
            for count in _WARM_BATCHES:
                self.engine.marginals(np.full((count, len(self.engine.domain.sizes)), UNOBSERVED))
        except TooLarge as error:
            message = "{model} can answer only smaller queries than all marginals: {error}"
            logs.event("model_too_large", message, logging.WARNING, model=self.name, error=error)


class Entry(NamedTuple):
    """The version that is served, if any, and why the newest file is not, if it is not."""

    model: ServedModel | None = None
    error: str = ""


class Catalog:
    """The models by name. ``entries`` is replaced and never changed, so reading takes no lock."""

    def __init__(self) -> None:
        self.entries: Mapping[str, Entry] = {}
        self._lock = threading.Lock()

    def find(self, name: str) -> ServedModel:
        """Return the version of a model that is served now, or raise `UnknownModel`."""
        entries = self.entries
        if (entry := entries.get(name)) is None:
            raise UnknownModel(f"there is no model {quote(name)}; {suggest(name, entries)}")
        if entry.model is None:
            raise UnknownModel(f"the model {quote(name)} could not be loaded: {entry.error}")
        entry.model.last_used = time.monotonic()
        return entry.model

    def put(self, name: str, entry: Entry | None) -> None:
        """Replace an entry, or remove it. Calls that hold the old version finish with it."""
        with self._lock:
            entries = {**self.entries, name: entry}
            self.entries = {name: kept for name, kept in entries.items() if kept}

    def trim(self, limit: int) -> None:
        """Drop the plans of the models that were used longest ago, until all fit a limit."""
        models = [model for model, _ in self.entries.values() if model]
        # A small model would free little, and would lose its plans to every busy large one.
        large = [model for model in models if 4 * len(models) * model.engine.memory_used > limit]
        for model in sorted(large, key=lambda model: model.last_used)[:-1]:
            if sum(model.engine.memory_used for model in models) <= limit:
                return
            model.engine.clear_caches()
            message = "dropped the plans of {model} to save memory"
            logs.event("plans_dropped", message, logging.WARNING, model=model.name)
