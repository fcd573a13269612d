"""Looking for explanations of one case's evidence that a sampler may have missed.

A sampler misses a mode because the priors, or its proposal, all but rule it out. So Gibbs chains
are started where neither would put them: where the findings alone point, in the states that other
chains never visit, and after sweeps with the priors flattened. They then run on the posterior
itself, where a mode that is hard to enter is also hard to leave.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bnjax.approximate.findings import log_peak
from bnjax.approximate.kernel import Weighing
from bnjax.approximate.markov import MIN_LANES, States, Walk, markov_chains, possible_starts
from bnjax.approximate.request import Request
from bnjax.approximate.script import Program, Schedule, write_program
from bnjax.approximate.steps import Table, Values
from bnjax.approximate.sweeps import Collapsed, collapse, starting_steps, update_steps
from bnjax.approximate.tally import Floats, Tally
from bnjax.graph.dag import Dag
from bnjax.model.approximation import Approximation
from bnjax.model.questions import Task

_CHAINS = MIN_LANES
_FLAT_SWEEPS, _SETTLING_SWEEPS, _WATCHED_SWEEPS, _LAST_SWEEPS = 16, 40, 64, 8
# Variables with buckets this small are summed out, so that findings bear on their causes directly.
_SMALL_BUCKET = 1 << 12
# How strongly a start follows its preferences, whose range is at most 1.
_SHARPNESS = 12
# A mode's mass passes its estimate by this factor, e^5, in under 1% of chains.
_LOG_MARGIN = 5
_MAX_REGIONS = 256


class Explanations(NamedTuple):
    """Where some chains stand, with a column for each. Logarithms lack the posterior's constant.

    Attributes:
        states: (variables, chains).
        marginals: (columns, chains). How often each chain was in each state.
        log_densities: The probability of each one's state of the chain's own variables.
        log_masses: A high estimate of the probability of the mode that each is in.
    """

    states: States
    marginals: Floats
    log_densities: Floats
    log_masses: Floats

    def plus(self, other: "Explanations") -> "Explanations":
        """Return both sets of chains."""
        return Explanations._make(np.concatenate(p, axis=-1) for p in zip(self, other, strict=True))


class Search(NamedTuple):
    """What a search found, and the Gibbs program that it ran.

    Attributes:
        log_constant: What the explanations' logarithms lack.
    """

    found: Explanations
    log_constant: float
    program: Program
    entangled: list[int]

    def missed(self, log_weights: Floats, samples: int) -> Floats:
        """Return the log weight of the heaviest sample that a sampler may have lacked, as (1,).

        That is the weight which it gives a state that was found, but no more than the state's
        whole mode could add to so many samples.
        """
        masses = self.found.log_masses + self.log_constant + np.log(samples)
        return np.array([np.minimum(log_weights, masses).max()])


def search(request: Request) -> Search | None:
    """Return the modes of one case that chains can find, or None if they find no state at all."""
    model, targets = request.model, request.targets
    request = replace(request.aside(Approximation()), task=Task.MARGINALS)
    collapsed = collapse(model, model.posterior(request.findings, targets), is_thorough=False)
    collapsed = collapsed.without(model, collapsed.variables, min(_SMALL_BUCKET, model.max_entries))
    searcher = _Searcher(request, collapsed)
    if (even := searcher.starts(None, "even")) is None:
        return None
    found = searcher.settled(even, "even")
    linked = [table for table in collapsed.tables if len(table.axes) > 1]
    preferences = {
        "findings": _best_cases(linked, collapsed.variables, model.structure.sizes),
        "optimistic": _best_cases(collapsed.tables, collapsed.variables, model.structure.sizes),
        "unvisited": searcher.unvisited(found),
    }
    directed = (searcher.starts(own, name) for name, own in preferences.items())
    groups = np.stack([even, *(group for group in directed if group is not None)], axis=-1)
    mixed = np.ascontiguousarray(groups.reshape(*even.shape[:2], -1)[..., :_CHAINS])
    found = found.plus(searcher.settled(mixed, "directed"))
    found = found.plus(searcher.settled(mixed, "flattened", flattens=True))
    if (recombined := searcher.recombined(found)) is not None:
        found = found.plus(searcher.settled(recombined, "recombined"))
    return Search(found, collapsed.log_constant, searcher.program, collapsed.entangled)


class _Searcher:
    def __init__(self, request: Request, collapsed: Collapsed) -> None:
        model, sizes = request.model, request.model.structure.sizes
        self._request = request
        self._collapsed = collapsed
        self._variables = np.array(collapsed.variables, np.intp)
        # Findings on a variable's own state are among its priors here, but their zeros must stay.
        flat = [
            Table(axes, logs if len(axes) > 1 else np.where(logs > -np.inf, 0, logs))
            for axes, logs in collapsed.tables
        ]
        parts = update_steps(flat, sizes), update_steps(collapsed.tables, sizes), collapsed.rest
        self.program = write_program(model.layout, model.profile.gibbs_width, parts, 0)

    def starts(self, preferences: dict[int, Values] | None, name: str) -> States | None:
        """Return states that the evidence allows, drawn by some preferences."""
        model = self._request.model
        start = starting_steps(model, self._collapsed, preferences)
        if self._collapsed.log_constant + start.log_constant == -np.inf:
            return None
        program = write_program(model.layout, model.profile.gibbs_width, [start.steps], 0)
        chains = markov_chains(self._request, program, _CHAINS, f"{name} start")
        return possible_starts(self._request, chains, program.schedules[0])

    def settled(self, states: States, name: str, flattens: bool = False) -> Explanations:
        """Run chains from some states until they have settled in a mode."""
        request, layout = self._request, self._request.model.layout
        flat, updates, rest = self.program.schedules
        chains = markov_chains(request, self.program, _CHAINS, name)
        walk = Walk(chains, states)

        def run(schedule: Schedule, sweeps: int) -> Tally | None:
            tally = None
            launcher = request.launcher(chains, schedule, Weighing.IGNORE)
            for _, launch in walk.take(launcher, sweeps * _CHAINS):
                tally = launch.tally.plus(tally)
                request.report(0)
            return tally

        run(flat, _FLAT_SWEEPS * flattens)
        run(updates, _SETTLING_SWEEPS)
        tally = run(updates, _WATCHED_SWEEPS)
        run(updates, _LAST_SWEEPS)
        run(rest, 1)
        assert tally is not None
        counts = np.asarray(tally.columns)[0, : len(layout.states)]
        marginals = (counts + 0.5 / layout.sizes[layout.variables, None]) / (_WATCHED_SWEEPS + 0.5)
        ends = np.asarray(walk.states)[0]
        densities = log_product(self._collapsed.tables, ends)
        # This is the state's importance weight under the chain's own marginals. Its inverse has a
        # mean of at most 1 over the mode's mass, so it is seldom far below that mass.
        columns = layout.starts[self._variables, None] + ends[self._variables]
        masses = densities - np.log(np.take_along_axis(marginals, columns, 0)).sum(axis=0)
        return Explanations(ends, marginals, densities, masses + _LOG_MARGIN)

    def unvisited(self, found: Explanations) -> dict[int, Values]:
        """Return preferences for the states that chains were seldom in."""
        layout, seen = self._request.model.layout, found.marginals.mean(axis=1)
        parts = np.split(-np.log(seen), layout.starts[1:])
        return {variable: _sharpened(parts[variable]) for variable in self._collapsed.variables}

    def recombined(self, found: Explanations) -> States | None:
        """Return the best state, with one region of it at a time taken from another mode.

        A chain can be in a likely mode in one part of a network and a hopeless one in another.
        """
        layout, best = self._request.model.layout, int(found.log_masses.argmax())
        gaps = np.add.reduceat(abs(found.marginals - found.marginals[:, [best]]), layout.starts)
        is_apart = gaps[self._variables] > 1  # Their marginals overlap by less than half.
        donors: dict[frozenset[int], int] = {}
        for chain in np.argsort(-found.log_masses).tolist():
            if len(donors) < _MAX_REGIONS:
                regions = self._regions(set(self._variables[is_apart[:, chain]].tolist()))
                donors = dict.fromkeys(regions if len(regions) > 1 else (), chain) | donors
        states = found.states[:, [best] * len(donors)]
        for place, (region, chain) in enumerate(donors.items()):
            states[list(region), place] = found.states[list(region), chain]
        densities = log_product(self._collapsed.tables, states)
        order = np.argsort(-densities, kind="stable")[: (densities > -np.inf).sum()]
        if not len(order):
            return None
        return np.ascontiguousarray(states[None, :, np.resize(order, _CHAINS)])

    def _regions(self, variables: set[int]) -> list[frozenset[int]]:
        """Split variables into groups that share no table."""
        links: dict[int, list[int]] = {variable: [] for variable in variables}
        for table in self._collapsed.tables if variables else ():
            inside = variables.intersection(table.axes)
            for variable in inside:
                links[variable] += inside
        graph, regions = Dag(links), []
        while variables:
            regions.append(frozenset(graph.ancestral_set([min(variables)])))
            variables = variables - regions[-1]
        return regions


def log_product(tables: Iterable[Table], states: States) -> Floats:
    """Return the product of tables of logarithms at some states (variables, count)."""
    logs = np.zeros(states.shape[1])
    for axes, values in tables:
        logs += values[tuple(states[variable] for variable in axes)]
    return logs


def _best_cases(
    tables: Sequence[Table], variables: Sequence[int], sizes: Sequence[int]
) -> dict[int, Values]:
    """Return preferences for the states that would do best if the other variables suited them."""
    scores = {variable: np.zeros(sizes[variable]) for variable in variables}
    for axes, logs in tables:
        for axis, variable in enumerate(axes):
            scores[variable] += logs.max(axis=(*range(axis), *range(axis + 1, logs.ndim)))
    return {variable: _sharpened(own) for variable, own in scores.items()}


def _sharpened(scores: Values) -> Values:
    """Return logarithms that favour the highest scores, whatever their scale."""
    scores = scores - log_peak(scores, axis=0)
    span = -scores.min(initial=0, where=scores > -np.inf)
    return np.asarray(scores * (_SHARPNESS / span if span > 1e-9 else 1))
