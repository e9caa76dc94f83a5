"""Slots, starting and closing, under many threads."""

import itertools
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import Future, wait

import numpy as np
import pytest
from amct_ops.graph_session import GraphSession
from onnx.reference import ReferenceEvaluator

PATIENCE = 30  # for what must happen
MOMENT = 0.1  # for what must not
INPUTS = {"x": np.ones((2, 3), np.float32), "b": np.ones((2, 1), np.float32)}
STATIC = {"static_model": True, "inputs": {"x": [2, 3], "b": [2, 1]}}
ONE_BATCH = {"static_model": True, "max_batch_size": 2, "inputs": {"x": [3]}}
NPU = {"device": "npu", "device_ids": [0], "inputs": STATIC["inputs"]}


def spawn(function, *args):
    """Call it on a daemon thread, so that a deadlock fails one test and does not hang the run."""
    future = Future()

    def call():
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


class Gate:
    """A hook that holds its callers until it is opened."""

    def __init__(self):
        self.arrivals, self.opened, self.held = threading.Semaphore(0), threading.Event(), []

    def __call__(self, session=None):
        self.held.append(id(session))
        self.arrivals.release()
        assert self.opened.wait(PATIENCE)

    def expect_exactly(self, count):
        assert all(self.arrivals.acquire(timeout=PATIENCE) for _ in range(count))
        assert not self.arrivals.acquire(timeout=MOMENT)


@pytest.mark.parametrize("mode", [{}, STATIC, ONE_BATCH])
def test_each_caller_gets_its_own_answers(model, mode):
    batches = np.random.default_rng(0).random((8, 25, 2, 3), np.float32)
    with GraphSession(model, {**mode, "instance_count": 3, "dump_data": True}) as session:

        def caller(xs):
            return [session.run({**INPUTS, "x": x})["y"] for x in xs]

        results = [call.result(PATIENCE) for call in [spawn(caller, xs) for xs in batches]]
    (expected,) = ReferenceEvaluator(str(model)).run(["y"], {**INPUTS, "x": batches})
    np.testing.assert_allclose(results, expected, rtol=1e-5)
    assert len(list(model.with_name("dump_data").iterdir())) == 200


@pytest.mark.parametrize(
    ("config", "callers_by_session"),
    [
        ({}, [1]),
        ({"instance_count": 2, "instance_exec_blocks": 2}, [4]),
        ({"instance_count": 3, "device_ids": [0, 1]}, [4]),
        ({"instance_count": 9, "device_exec_blocks": 1, "device_ids": "4,2"}, [2]),
        ({**STATIC, "instance_count": 5, "device_ids": [0, 1]}, [6]),
        ({**ONE_BATCH, "device_exec_blocks": 2}, [2]),
        ({**NPU, "instance_count": 3, "device_ids": [0, 1]}, [1, 1, 1, 1]),
        ({**NPU, **STATIC, "instance_count": 3}, [1, 1, 1]),
        ({**NPU, **ONE_BATCH, "device_exec_blocks": 2}, [1, 1]),
    ],
)
@pytest.mark.usefixtures("cann_options")
def test_slots_bound_the_calls_in_flight(model, spy, config, callers_by_session):
    with GraphSession(model, config) as session:
        spy.on_run = gate = Gate()
        calls = [spawn(session.run, INPUTS) for _ in range(8)]
        gate.expect_exactly(sum(callers_by_session))
        assert list(Counter(gate.held).values()) == callers_by_session
        assert len(spy.alive) == len(callers_by_session)
        gate.opened.set()
        assert all(call.result(PATIENCE) for call in calls)


@pytest.mark.usefixtures("cann_options")
def test_sessions_start_together_and_models_in_turn(model, spy):
    spy.on_start = gate = Gate()
    starts = [spawn(GraphSession, model, {**NPU, "instance_count": 3}) for _ in range(2)]
    gate.expect_exactly(3)
    gate.opened.set()
    for start in starts:
        start.result(PATIENCE).close()
    assert len(gate.held) == 6


@pytest.mark.usefixtures("cann_options")
def test_failed_start_frees_everything_and_blocks_no_later_model(model, spy):
    turns, failing = itertools.count(), Future()

    def fail_twice():
        turn = next(turns)
        if turn == 1:
            failing.set_result(threading.current_thread())
            raise MemoryError("first")
        failing.result(PATIENCE).join()
        if turn == 2:
            raise MemoryError("second")

    spy.on_start = fail_twice
    with pytest.raises(RuntimeError, match=r"cannot start .*model\.onnx: first") as failure:
        GraphSession(model, {**NPU, "instance_count": 4})
    assert isinstance(failure.value.__cause__, MemoryError)
    assert next(turns) == 4
    assert not spy.alive
    assert "GraphSession-start" not in [thread.name for thread in threading.enumerate()]

    spy.on_start = lambda: None
    with spawn(GraphSession, model).result(PATIENCE) as session:
        assert session.run(INPUTS)


def test_model_that_the_runtime_rejects_blocks_no_later_model(save_model, model):
    broken = save_model("g (float[1] x) => (float[1] y) { y = NoSuchOp(x) }", "broken.onnx")
    with pytest.raises(RuntimeError, match="NoSuchOp"):
        GraphSession(broken, {"instance_count": 2})
    spawn(GraphSession, model).result(PATIENCE).close()


def test_model_starts_after_the_main_thread_has_returned(model):
    script = """if True:
        import threading
        from amct_ops.graph_session import GraphSession
        def serve():
            threading.main_thread().join()
            with GraphSession("model.onnx"):
                print("started")
        GraphSession("model.onnx").close()
        threading.Thread(target=serve).start()
    """
    script = f"import sys; sys.path = {sys.path!r}\n{script}"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "started\n"


def test_close_waits_for_running_calls_and_turns_the_rest_away(model, spy):
    spy.on_run = gate = Gate()
    session = GraphSession(model, {"instance_count": 2})
    running = [spawn(session.run, INPUTS) for _ in range(2)]
    gate.expect_exactly(2)
    waiting = [spawn(session.run, INPUTS) for _ in range(3)]
    gate.expect_exactly(0)
    closers = [spawn(session.close) for _ in range(2)]
    assert all("closed" in str(call.exception(PATIENCE)) for call in waiting)
    assert not wait(closers, MOMENT).done
    assert "closed" in str(spawn(session.run, INPUTS).exception(PATIENCE))

    gate.opened.set()
    assert all(call.result(PATIENCE) for call in running)
    assert [closer.result(PATIENCE) for closer in closers] == [None, None]
    assert not spy.alive


def test_close_racing_run_gives_an_answer_or_a_refusal(model):
    (expected,) = ReferenceEvaluator(str(model)).run(["y"], INPUTS)

    def caller(session, served):
        while True:
            np.testing.assert_allclose(session.run(INPUTS)["y"], expected, rtol=1e-5)
            served.release()

    for head_start in range(30):
        session, served = GraphSession(model, {"instance_count": 2}), threading.Semaphore(0)
        callers = [spawn(caller, session, served) for _ in range(6)]
        assert all(served.acquire(timeout=PATIENCE) for _ in range(head_start))
        spawn(session.close).result(PATIENCE)
        endings = {repr(call.exception(PATIENCE)) for call in callers}
        assert endings == {"RuntimeError('this GraphSession is closed')"}


def test_with_block_closes(model):
    with GraphSession(model) as session:
        pass
    session.close()
    with pytest.raises(RuntimeError, match="closed"):
        session.run(INPUTS)
    with pytest.raises(RuntimeError, match="closed"), session:
        pass
