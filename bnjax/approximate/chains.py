"""Compiling the sampler kernel, and launching a set of chains for some cases."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from bnjax.approximate import kernel
from bnjax.approximate.findings import Findings
from bnjax.approximate.kernel import COLUMNS_A_GROUP, Case, Counts, Order, Sums, Weighing
from bnjax.approximate.model import Model
from bnjax.approximate.script import Script
from bnjax.approximate.tally import Tally
from bnjax.executor.devices import profile_of
from bnjax.executor.rows import as_one_function
from bnjax.executor.segments import ranges

_MOST_EXECUTABLES = 64
# A launch makes about this many draws: enough to hide its cost, and soon over.
_LAUNCH_DRAWS = 3 << 21
# Within a launch a chain's sums are float32, and this many samples leave them digits to spare.
_MOST_SAMPLES_A_CHAIN = 1 << 10
_MOST_KEPT = 1 << 20
_MOST_COPIED_BYTES = 1 << 19


class Shape(NamedTuple):
    """How many chains run, in how many lanes, and how many replicates they are summed to."""

    chains: int
    lanes: int
    replicates: int


class Launch(NamedTuple):
    """What came of one launch.

    Attributes:
        states: Where the chains stand, (cases, variables and spare rows, lanes).
        draws: The recorded variables' states in the first case's samples, (samples, variables).
        logs: The logarithms of those samples' weights.
    """

    states: Any
    tally: Tally
    draws: NDArray[np.uint32]
    logs: NDArray[np.float64]


class Chains:
    """Runs a script for some cases, tallying the ``watched`` variables and keeping ``recorded``."""

    def __init__(
        self,
        model: Model,
        script: Script,
        findings: Findings,
        keys: NDArray[np.uint64],
        shape: Shape,
        watched: Sequence[int] = (),
        recorded: Sequence[int] = (),
    ) -> None:
        layout, rows = model.layout, len(model.layout.sizes) + 1
        chosen = np.array(watched, np.intp)
        columns = ranges(layout.starts[chosen], layout.sizes[chosen])
        self.shape = shape
        self._columns, self._recorded = len(columns), len(recorded)
        most = max(_LAUNCH_DRAWS // (rows * shape.lanes), 1)
        most = min(most, _MOST_SAMPLES_A_CHAIN)
        if recorded:
            most = min(most, max(_MOST_KEPT // (_padded_length(len(recorded)) * shape.lanes), 1))
        most = 1 << most.bit_length() - 1
        self.launch_samples = most * shape.chains
        self._order = Order(
            np.zeros_like(script.spans),
            _padded(np.array([layout.variables[columns], layout.states[columns]], np.uint32)),
            _padded(np.array(recorded, np.uint32)),
            np.zeros(len(Counts._fields), np.uint64),
        )
        known = _padded(findings.states, spare=1)
        states = np.maximum(known, 0).astype(np.uint32)[:, :, None].repeat(shape.lanes, axis=2)
        case = Case(known, _padded(findings.logs), keys, states)
        with jax.enable_x64(True):
            self._script, self._case = jax.tree.map(partial(_placed, model.device), (script, case))
        leaves, tree = jax.tree.flatten((self._script, self._order, self._case))
        specs = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        self._run = _compile(tree, specs, most * bool(recorded), shape.replicates, model.device)

    def launch(
        self,
        schedule: NDArray[np.uint32],
        weighing: Weighing,
        samples: int,
        earlier_sweeps: int,
        states: Any = None,
        thin: int = 1,
    ) -> Launch:
        """Take at most ``launch_samples``. The sweeps so far fix which random numbers come."""
        chains, rounds = self.shape.chains, -(-samples // self.shape.chains)
        groups = -(-self._columns // COLUMNS_A_GROUP)
        counts = Counts(
            len(schedule), chains, rounds, samples, thin, earlier_sweeps, groups, weighing
        )
        padded = np.zeros_like(self._order.schedule)
        padded[: len(schedule)] = schedule
        order = self._order._replace(schedule=padded, counts=np.array(counts, np.uint64))
        case = self._case if states is None else self._case._replace(states=states)
        with jax.enable_x64(True):
            states, sums, kept = self._run(self._script, order, case)
        columns, *rest = map(np.asarray, sums)
        tally = Tally(columns[:, : self._columns], *rest)
        if not kept:
            return Launch(states, tally, np.zeros((0, 0), np.uint32), np.zeros(0))
        draws, logs = (np.asarray(array)[0, :rounds, ..., :chains] for array in kept)
        draws = draws[:, : self._recorded].transpose(1, 0, 2).reshape(self._recorded, -1).T
        return Launch(states, tally, draws[:samples], logs.ravel()[:samples])


def run_cases(*arguments: Any, kept: int, replicates: int, is_native: bool) -> Any:
    """Run the kernel over some cases, and sum each one's chains to replicates."""
    over_cases = jax.vmap(partial(kernel.run, kept=kept), (None, None, 0))
    run = partial(as_one_function, over_cases) if is_native else over_cases
    states, sums, draws = run(*arguments)
    return states, jax.vmap(partial(_fold, replicates))(sums), draws


@lru_cache(maxsize=_MOST_EXECUTABLES)
def _compile(tree: Any, specs: Any, kept: int, replicates: int, device: jax.Device) -> Any:
    run = partial(run_cases, kept=kept, replicates=replicates, is_native=device.platform == "cpu")
    with jax.enable_x64(True), jax.default_device(device), jax.disable_jit(False):
        arguments = tree.unflatten([jax.ShapeDtypeStruct(*spec) for spec in specs])
        return jax.jit(run).lower(*arguments).compile(dict(profile_of(device).compiler_options))


def _fold(replicates: int, sums: Sums) -> Sums:
    """Bring the chains' sums to one scale, and add every ``replicates``-th together."""
    peak = sums.peak.max()
    scales = jnp.where(sums.peak > -np.inf, jnp.exp(sums.peak - peak), 0)
    columns, weights = (
        sum(jnp.split(array * scales, len(scales) // replicates, axis=-1)) for array in sums[:2]
    )
    return Sums(columns, weights, (sums.squares * scales**2).sum(), peak)


def _placed(device: jax.Device, array: Any) -> Any:
    """On a CPU, a launch copies a small array in less time than it takes to place it."""
    is_copied = device.platform == "cpu" and array.nbytes <= _MOST_COPIED_BYTES
    return array if is_copied else jax.device_put(array, device)


def _padded(array: NDArray[Any], spare: int = 0) -> NDArray[Any]:
    *shape, length = array.shape
    padded = np.zeros((*shape, _padded_length(length + spare)), array.dtype)
    padded[..., :length] = array
    return padded


def _padded_length(length: int) -> int:
    """Round up, so that few kernels are compiled. None may have length 1: see `as_one_function`."""
    return max(1 << (length - 1).bit_length(), 4 * COLUMNS_A_GROUP)
