"""A batch over several devices. JAX counts them once, so they need a process of their own."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

import bnjax
from benchmarks.workloads import draw_cases
from bnjax.executor.launcher import Launcher
from tests.networks import bnlearn


def launches_and_answer(query, *arguments):
    """Return how many launches left their workspace on each device, and the query's answer."""
    devices, answer = [], Launcher.answer

    def watched(launcher, lease, *rest):
        found = answer(launcher, lease, *rest)
        devices.append(lease.workspace[0].device.id)
        return found

    with mock.patch.object(Launcher, "answer", watched):
        result = query(*arguments)
    return [Counter(devices)[device] for device in (0, 1)], result


def observe():
    network = bnlearn("insurance")
    cases = draw_cases(network, 30_000, 0)
    shared, pinned = bnjax.Engine(network), bnjax.Engine(network, device=jax.devices()[1])
    seen = {"single": launches_and_answer(shared.marginals, {})[0]}
    for name, query in {
        "marginals": lambda engine: engine.marginals(cases).probabilities,
        "samples": lambda engine: engine.sample(1, cases, seed=3).indices,
    }.items():
        (both, found), (one, expected) = (launches_and_answer(query, e) for e in (shared, pinned))
        seen[name] = {"shared": both, "pinned": one, "same": np.array_equal(found, expected)}
    seen["bytes"] = [shared.memory_used, pinned.memory_used]
    shared.clear_caches()
    return seen | {"cleared": shared.memory_used}


@pytest.fixture(scope="module")
def seen():
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.executor.test_devices"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"},
    )
    return json.loads(output)


def test_a_large_batch_uses_every_device_unless_one_is_given(seen):
    assert seen["single"] == [1, 0]
    for query in ("marginals", "samples"):
        assert min(seen[query]["shared"]) > 0
        assert seen[query]["pinned"] == [0, sum(seen[query]["shared"])]
        assert seen[query]["same"]
    assert seen["bytes"][0] > seen["bytes"][1]
    assert seen["cleared"] == 0


if __name__ == "__main__":
    json.dump(observe(), sys.stdout)
