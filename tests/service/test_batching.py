"""How calls share an engine, and keep out of each other's way."""

import gc
import math
import threading
from functools import partial

import grpc
import numpy as np
import pytest
from grpc import StatusCode

import bnjax
from bnjax.executor import launcher
from bnjax.executor.launcher import Launcher
from bnjax.model import effort
from bnjax.model.questions import Task
from bnjax.queries import router
from bnjax_service.server import forms, queries, servicer
from bnjax_service.v1 import inference_pb2 as pb
from tests import oracle
from tests.service.harness import HeldEngine, health, named, until

ASIA = bnjax.example("asia")
PRIOR = named("asia", [{}])
IMPOSSIBLE = {"tub": "yes", "either": "no"}
LONG = partial(effort.spend, 10**10)


@pytest.fixture
def engine():
    return HeldEngine(ASIA)


@pytest.fixture
def server(start, engine):
    return start({"asia": engine}, threads=2)


def together(server, engine, requests):
    """Return the futures of queries that all came while the engine was busy."""
    with engine.holding():
        first = server.occupy(engine, PRIOR)
        futures = server.queue(requests)
    first.result()
    for future in futures:
        future.exception()
    return futures


def assert_right(result, case):
    joint = oracle.log_joint_by_name(ASIA, case)
    total = np.logaddexp.reduce(joint, axis=None)
    assert result.log_evidence == pytest.approx(total, abs=1e-9)
    for axis, name in enumerate(ASIA.variables):
        expected = np.exp(oracle.sum_to(joint, [axis]) - total)
        assert result.marginals[name].probabilities == pytest.approx(expected, abs=1e-9)


def possible_cases(count):
    random = np.random.default_rng(0)
    names = ("asia", "smoke", "xray", "dysp")
    drawn = random.choice(["yes", "no", ""], (count, len(names))).tolist()
    return [{n: state for n, state in zip(names, row, strict=True) if state} for row in drawn]


def test_calls_that_came_meanwhile_run_as_one_batch(server, engine):
    cases = possible_cases(40)
    groups = [cases[first : first + 1 + first % 3] for first in range(0, 40, 2)]
    futures = together(server, engine, [named("asia", group) for group in groups])
    assert engine.batches == [1, sum(map(len, groups))]
    for group, future in zip(groups, futures, strict=True):
        for result, case in zip(future.result().results, group, strict=True):
            assert_right(result, case)
    assert server.metric("batch_calls_sum") == 21
    assert server.metric("batch_cases_count") == 2


def test_a_reply_is_the_same_in_company_as_alone(server, engine):
    def weighted(variable, weights):
        return pb.Case(likelihoods={variable: pb.Likelihood(weights=weights)})

    states_hash = server.stub.DescribeModel(pb.DescribeModelRequest(model="asia")).states_hash
    requests = [
        pb.QueryRequest(model="asia", cases=[weighted("xray", [3, 1])]),
        pb.QueryRequest(model="asia", cases=[weighted("dysp", [1, 9]), weighted("tub", [2, 0])]),
    ]
    for case, state in (({"smoke": "yes"}, 0), ({"xray": "no"}, 1), (IMPOSSIBLE, 255)):
        packed = pb.PackedCases(count=2, states=bytes([state, 255] * 8), states_hash=states_hash)
        requests += [
            named("asia", [case]),
            named("asia", [case], variables=["lung"]),
            named("asia", [case], variables=["lung"], interventions={"bronc": "no"}),
            named("asia", [case], variables=["lung", "bronc"], task=pb.TASK_JOINT),
            named("asia", [case], task=pb.TASK_MPE, count=2),
            named("asia", [case], task=pb.TASK_SAMPLE, count=5, seed=3),
            pb.QueryRequest(model="asia", packed_cases=packed),
        ]
    alone = [
        server.stub.Query(request).SerializeToString(deterministic=True) for request in requests
    ]
    futures = together(server, engine, requests)
    assert [f.result().SerializeToString(deterministic=True) for f in futures] == alone
    assert len(engine.batches) < len(requests) / 2


def test_a_bad_or_impossible_case_touches_no_other_call(server, engine):
    fine = {"xray": "yes"}
    cases = [fine, {"smoke": "maybe"}, IMPOSSIBLE, {"bronc": "yes"}, fine]
    ask = partial(named, "asia", interventions={"bronc": "no"})
    first, unknown, impossible, clashing, last = together(server, engine, [ask([c]) for c in cases])
    assert first.result() == last.result() == server.stub.Query(ask([fine]))
    assert impossible.result().results[0].status == pb.STATUS_IMPOSSIBLE
    assert unknown.code() == clashing.code() == StatusCode.INVALID_ARGUMENT
    assert unknown.details().startswith("row 0: 'smoke' has no state 'maybe'")
    assert clashing.details().startswith("'bronc' is set by do")


def test_streams_share_batches_too(server, engine):
    request = pb.QueryStreamRequest(query=named("asia", [{"smoke": "no"}]))
    with engine.holding():
        server.occupy(engine, PRIOR).add_done_callback(lambda _: None)
        streams = [server.stub.QueryStream(iter([request])) for _ in range(8)]
        until(lambda: server.metric("queued_calls") == 8)
    for stream in streams:
        (piece,) = stream
        assert_right(piece.answer.results[0], {"smoke": "no"})
    assert max(engine.batches) > 1


def test_expired_and_cancelled_calls_never_run(server, engine):
    with engine.holding():
        first = server.occupy(engine, PRIOR)
        (kept,) = server.queue([named("asia", [{}] * 2)])
        (cancelled,) = server.queue([named("asia", [{}] * 5)])
        cancelled.cancel()
        expired = server.stub.Query.future(named("asia", [{}] * 7), timeout=0.3)
        assert expired.code() == StatusCode.DEADLINE_EXCEEDED
        until(lambda: server.metric("calls_total") == 2)
        assert server.metric("queued_calls") == 1
    assert (len(first.result().results), len(kept.result().results)) == (1, 2)
    assert engine.batches == [1, 2]
    assert server.metric("calls_total", status="CANCELLED") >= 1


def test_long_work_stops_between_chunks_once_it_is_cancelled(server, engine, monkeypatch):
    launches, gate, answer = [], threading.Event(), Launcher.answer

    def held(self, *arguments):
        launches.append(self.cases)
        assert gate.wait(60)
        return answer(self, *arguments)

    monkeypatch.setattr(Launcher, "answer", held)
    future = server.stub.Query.future(named("asia", [{}] * 200_000, task=pb.TASK_LOG_EVIDENCE))
    until(lambda: launches)
    future.cancel()
    until(lambda: server.metric("calls_total", status="CANCELLED"))
    gate.set()
    until(lambda: server.metric("busy_threads") == 0)
    assert sum(launches) < 100_000


def test_work_is_stopped_at_the_time_limit(start, engine):
    server = start({"asia": engine}, max_seconds=1e-9)
    assert "limit of 1e-09 seconds" in server.stub.Query.future(PRIOR).details()


@pytest.mark.parametrize(
    ("lane", "announce"),
    [("cold", effort.prepare), ("steady", partial(effort.spend, 10**8)), ("long", LONG)],
)
def test_dear_work_holds_up_no_small_query(server, engine, lane, announce):
    dear = [named("asia", [{}], variables=[name]) for name in ASIA.variables[:3]]
    with engine.holding(lambda question, _: len(question.targets.variables) == 1, announce):
        futures = [server.occupy(engine, request) for request in dear[:2]]
        futures += server.queue(dear[2:], lane)
        assert_right(server.stub.Query(named("asia", [{"dysp": "no"}])).results[0], {"dysp": "no"})
        assert not any(future.done() for future in futures)
    assert all(future.result().results for future in futures)


def threads_of(monkeypatch, *functions):
    """Return a list that gets the thread's name each time that one of some functions runs."""
    names = []

    def noted(function):
        return lambda *given: (names.append(threading.current_thread().name), function(*given))[1]

    for owner, name in functions:
        monkeypatch.setattr(owner, name, noted(getattr(owner, name)))
    return names


def test_real_planning_and_compiling_stay_off_the_quick_lane(server, monkeypatch):
    threads = threads_of(monkeypatch, (router, "make_plan"), (launcher, "_compile"))
    server.stub.Query(named("asia", [{}], task=pb.TASK_MPE))
    assert threads == ["bnjax-cold"] * 2


def test_long_work_holds_up_no_first_plan_or_other_model(start, engine):
    server = start({"asia": engine, "other": bnjax.Engine(ASIA)}, threads=2)
    with engine.holding(lambda question, _: question.task is Task.SAMPLE, LONG):
        futures = [server.occupy(engine, named("asia", [{}], task=pb.TASK_SAMPLE)) for _ in "ab"]
        assert server.stub.Query(named("asia", [{}], task=pb.TASK_MPE)).results
        assert server.stub.Query(named("other", [{}] * 100_000, task=pb.TASK_LOG_EVIDENCE)).results
    assert all(future.result().results for future in futures)


def test_the_event_loop_never_computes(server, monkeypatch):
    steps = ((servicer, "parse"), (queries, "read_cases"), (HeldEngine, "answer"))
    threads = threads_of(monkeypatch, *steps)
    server.stub.Query(PRIOR)
    list(server.stub.QueryStream(iter([pb.QueryStreamRequest(query=PRIOR)])))
    assert threads == ["bnjax-quick"] * 6


def pushback(future):
    assert future.code() == StatusCode.RESOURCE_EXHAUSTED
    return int(dict(future.trailing_metadata())["grpc-retry-pushback-ms"])


def test_a_full_queue_refuses_at_once_while_health_answers(start, engine):
    server = start({"asia": engine}, max_queued_calls=3)
    with engine.holding():
        futures = [server.occupy(engine, PRIOR), *server.queue([PRIOR] * 3)]
        assert 50 <= pushback(server.stub.Query.future(PRIOR)) <= 150
        assert health(server.channel) == "SERVING"
        futures.pop().cancel()
        until(lambda: server.metric("queued_calls") == 2)
        futures += server.queue([PRIOR])
    assert all(future.result().results for future in futures)
    assert server.metric("calls_total", status="RESOURCE_EXHAUSTED") == 1


def test_the_queue_is_bounded_in_work_lane_by_lane(start, engine):
    server = start({"asia": engine}, max_queued_work=25 * 10**9, threads=2)
    sample = named("asia", [{}], task=pb.TASK_SAMPLE)
    with engine.holding(lambda question, _: question.task is Task.SAMPLE, LONG):
        futures = [server.occupy(engine, sample) for _ in "ab"]
        futures += server.queue([sample] * 2, "long")
        assert pushback(server.stub.Query.future(sample)) > 0
        assert server.stub.Query(PRIOR).results
    assert all(future.result().results for future in futures)


def test_the_queue_is_bounded_in_bytes_with_room_for_small_calls(start, engine):
    server = start({"asia": engine}, max_queued_bytes=4 << 20)
    large, too_large = (named("asia", [{}] * count) for count in (3000, 8000))
    with engine.holding(lambda _, cases: cases.size > 1, LONG):
        held = server.occupy(engine, large)
        assert pushback(server.stub.Query.future(large)) > 0
        assert pushback(server.stub.Query.future(too_large)) == -1
        assert server.stub.Query(PRIOR).results
    assert len(held.result().results) == 3000
    until(lambda: server.metric("queued_bytes") == 0)


LIMITED = [
    (named("asia", [{}] * 11), "the limit for this model is 10"),
    (named("asia", [{}], task=pb.TASK_SAMPLE, count=1001), "1,001 samples a case"),
    (named("asia", [{}], method="importance", samples=1001), "limit is 1,000"),
    (named("asia", [{}], method="gibbs", samples=10, burn_in=5000), "limit is 1,000"),
    (named("asia", [{}], method="importance", seconds=61), "limit is 60"),
    (named("asia", [{}] * 10, task=pb.TASK_JOINT), "use QueryStream"),
]


def test_a_request_cannot_pass_the_limits(start, engine):
    limits = {"max_cases": 10, "max_samples": 1000, "max_seconds": 60, "max_reply_bytes": 20_000}
    server = start({"asia": engine}, max_request_bytes=5000, **limits)
    for request, message in LIMITED:
        future = server.stub.Query.future(request)
        assert pushback(future) == -1
        assert message in future.details()
    with pytest.raises(grpc.RpcError, match="larger than max"):
        server.stub.Query(pb.QueryRequest(model="a" * 5000))


def test_ever_new_questions_are_not_all_kept(start, monkeypatch):
    monkeypatch.setattr(forms, "_MOST_FORMS", 5)
    engine = bnjax.Engine(ASIA)
    server = start({"asia": engine})
    server.stub.Query(named("asia", [{}], variables=["lung"]))
    before = sum(type(thing) is forms.Form for thing in gc.get_objects())
    for bits in range(1, 60):
        chosen = [name for place, name in enumerate(ASIA.variables) if bits >> place & 1]
        server.stub.Query(named("asia", [{}], variables=chosen))
    assert sum(type(thing) is forms.Form for thing in gc.get_objects()) <= before + 5


def test_idle_models_give_up_their_plans_when_memory_is_short(start):
    idle, busy = bnjax.Engine(ASIA), bnjax.Engine(ASIA)
    limits = dict.fromkeys(("max_request_bytes", "max_reply_bytes", "max_queued_bytes"), 1 << 20)
    server = start({"idle": idle, "busy": busy}, memory=4, **limits)
    assert server.stub.Query(named("busy", [{}])).results[0].log_evidence == 0
    until(lambda: server.metric("cache_bytes", model="idle") == 0)
    (result,) = server.stub.Query(named("idle", [{"smoke": "yes"}])).results
    assert result.log_evidence == pytest.approx(math.log(0.5))
