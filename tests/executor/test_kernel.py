import dataclasses
import itertools

import jax
import numpy as np
import pytest

import bnjax
from bnjax.executor import devices
from bnjax.executor.circuit import Circuit, _first_equal_sums
from bnjax.executor.launcher import Mode, Signature
from bnjax.executor.lowering import lower
from bnjax.executor.program import assemble
from bnjax.executor.semirings import EXTENDED, FLOAT32, FLOAT64, LoggedExtended, LoggedPlain
from bnjax.model.cases import Cases
from bnjax.model.questions import Task
from bnjax.planner.einsum import Query, build_einsum
from bnjax.planner.limits import Limits, make_plan
from bnjax.planner.structure import Structure
from tests.networks import bnlearn, random_cases, random_network
from tests.oracle import assert_marginals


@pytest.mark.parametrize(("lanes", "is_weighted"), [(1, False), (1024, True)])
@pytest.mark.parametrize(
    ("semiring", "task", "ranks"),
    [
        *itertools.product([FLOAT32, FLOAT64, EXTENDED], Task, [1]),
        *itertools.product([FLOAT64, EXTENDED], [Task.MAP], [5]),
        (LoggedPlain(np.float64), Task.MARGINALS, 1),
        (LoggedExtended(), Task.MARGINALS, 1),
    ],
)
def test_every_kernel_lowers_for_cuda(semiring, lanes, is_weighted, task, ranks):
    structure = Structure.of(bnlearn("alarm"))
    einsum = build_einsum(structure, Query(task, (3, 20), frozenset(range(37))))
    lowered = lower(make_plan(einsum, Limits(1 << 30, 1 << 30)), structure.tables)
    program = assemble(lowered, einsum, devices.GPU.in_blocks)
    mode = Mode(semiring, is_weighted, 16 if task is Task.SAMPLE else 0, ranks)
    signature = Signature.of(program, mode, Cases(np.zeros((1, 37), np.int8)), 1, lanes)
    with jax.enable_x64(True):
        for function, arguments in signature.functions(None):
            exported = jax.export.export(function, platforms=["cuda"])(*arguments)
            assert exported.platforms == ("cuda",)
    # A branch would make the GPU wait on the host at every instruction.
    assert "stablehlo.case" not in exported.mlir_module()


@pytest.mark.parametrize("seed", range(4))
def test_the_gpu_schedule_is_right_when_run_on_the_cpu(monkeypatch, seed):
    monkeypatch.setattr(devices, "CPU", dataclasses.replace(devices.GPU, compiler_options=()))
    network = random_network(seed, 8, 4, tiny=seed % 2)
    cases = random_cases(network, seed, 50)
    assert_marginals(bnjax.Engine(network, device="cpu").marginals(cases), network, cases)


def test_repeated_sums_are_computed_once():
    circuit = Circuit(leaves=10)
    left = np.array([2, 3] * 8 + [2, 4], np.int32)
    values = circuit.add_sums(np.full(9, 2), left, np.full(18, 5, np.int32))
    assert values.tolist() == [10] * 8 + [11]


def test_sums_whose_hashes_collide_stay_apart():
    # So many sums make some hundreds of collisions among the 31-bit hashes.
    count = 1 << 20
    left, right = np.random.default_rng(0).permutation(2 * count).astype(np.int32).reshape(2, -1)
    sums = np.arange(count)
    assert (_first_equal_sums(np.ones(count, int), sums, left, right) == sums).all()


@pytest.mark.parametrize(("prior", "count"), [([1.0], 1), ([1e-300, 1.0], 1), ([1e-300, 1.0], 9)])
def test_kernels_compile_with_axes_of_length_one(prior, count):
    network = bnjax.Network({"X": ["a", "b"][: len(prior)]}, tables={"X": prior})
    engine, weights = bnjax.Engine(network), [0.5, 0][: len(prior)]
    cases = [{"X": bnjax.Likelihood(weights)}] * count
    assert engine.marginals(cases)["X"][:, 0].tolist() == [1] * count
    assert engine.mpe(cases)["X"].tolist() == ["a"] * count
    assert [best["X"].tolist() for best in engine.top(2, cases)] == [["a"] * count]
    assert engine.sample(1, cases)["X"].tolist() == [["a"]] * count


def test_outputs_just_past_a_power_of_two_have_room():
    states = {"A": list("abc"), "B": list("abcdefghijk")}
    network = bnjax.Network(states, tables={"A": [1 / 3] * 3, "B": [1 / 11] * 11})
    np.testing.assert_allclose(bnjax.Engine(network).joint().probabilities, 1 / 33)
