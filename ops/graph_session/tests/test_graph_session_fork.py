"""Forks of a process that uses a session. Each story runs in a Python of its own."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import os, signal, sys, threading
import numpy as np
import onnxruntime
from amct_ops.graph_session import GraphSession

INPUTS = {"x": np.ones((64, 512), np.float32), "b": np.ones((64, 1), np.float32)}

def run(session):
    np.testing.assert_allclose(session.run(INPUTS)["y"], np.tanh(2), rtol=1e-5)

def in_child(work):
    pid = os.fork()
    if pid == 0:
        signal.alarm(30)  # ends a child that hangs
        work()
        sys.exit()  # the usual way out, which frees what the child holds
    assert os.waitpid(pid, 0)[1] == 0

def stall(method):
    '''Hold other threads of this process in a method of ONNX Runtime, until they are released.'''
    arrived, released = threading.Event(), threading.Event()
    real, parent = getattr(onnxruntime.InferenceSession, method), os.getpid()
    def stalled(*args, **kwargs):
        if os.getpid() == parent:
            arrived.set()
            released.wait()
        return real(*args, **kwargs)
    setattr(onnxruntime.InferenceSession, method, stalled)
    return arrived, released
"""

pytestmark = pytest.mark.usefixtures("model")


def output_of(story):
    script = f"import sys; sys.path = {sys.path!r}\n{PRELUDE}{textwrap.dedent(story)}"
    return subprocess.check_output([sys.executable, "-uc", script], text=True, timeout=120)


def test_child_runs_and_closes_a_session_that_other_threads_keep_busy():
    story = """
        session = GraphSession("model.onnx", {"instance_count": 2, "threads": 2})
        done = threading.Event()
        def keep_busy():
            while not done.is_set():
                run(session)
        def use():
            run(session)
            session.close()
            print("ran")
        callers = [threading.Thread(target=keep_busy, daemon=True) for _ in range(3)]
        for caller in callers:
            caller.start()
        for _ in range(5):
            run(session)
            in_child(use)
        done.set()
        for caller in callers:
            caller.join()
        use()
    """
    assert output_of(story) == "ran\n" * 6


def test_call_that_does_not_end_stops_neither_the_fork_nor_the_child():
    story = """
        sys.modules["amct_ops.graph_session._slots"]._FORK_WAIT_SECONDS = 0.1
        session = GraphSession("model.onnx")
        arrived, released = stall("run")
        threading.Thread(target=run, args=[session], daemon=True).start()
        arrived.wait()
        in_child(lambda: print(list(session.run(INPUTS))))
        released.set()
        session.close()
    """
    assert output_of(story) == "['y', 'total']\n"


def test_child_starts_a_model_while_the_parent_is_starting_one():
    story = """
        arrived, released = stall("__init__")
        starter = threading.Thread(target=GraphSession, args=["model.onnx"], daemon=True)
        starter.start()
        arrived.wait()
        in_child(lambda: print(list(GraphSession("model.onnx").run(INPUTS))))
        released.set()
        starter.join()
    """
    assert output_of(story) == "['y', 'total']\n"


def test_parent_and_children_dump_to_different_files():
    output_of("""
        session = GraphSession("model.onnx", {"dump_data": True})
        for _ in range(2):
            in_child(lambda: run(session))
        run(session)
    """)
    assert len(list(Path("dump_data").iterdir())) == 3
