import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tfgraph

COUNTING = """
    function Below(i: i64, n: i64) -> (go: bool) { less = Less(i, n) T=i64; return go = less }
    function Step(i: i64, n: i64) -> (j: i64, m: i64) { next = AddV2(i, i64[]{1}) T=i64; return j = next; return m = n }
    input n: i64[]; loop = While(i64[]{0}, n) cond=@Below body=@Step; y = Identity(loop)"""
ENDLESS = 2**62


def signal_until(done):
    """Sends Ctrl-C from a thread, which can only run while the GIL is free."""

    def press():
        while not done.wait(0.3):
            os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=press)
    thread.start()
    return thread


def test_ctrl_c_ends_a_run_and_the_model_goes_on(graph):
    model = graph(COUNTING, timeout=60)
    for _ in range(2):
        assert model.run("y", {"n": 3}) == 3
        timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
        began = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            model.run("y", {"n": ENDLESS})
        assert time.monotonic() - began < 60, "the timeout ended it"
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def test_a_handler_of_the_program_is_called_and_a_second_signal_cancels(graph):
    model, done, calls = graph(COUNTING, timeout=60), threading.Event(), []
    usual = signal.signal(signal.SIGINT, lambda *_: calls.append(None))
    thread = signal_until(done)
    try:
        with pytest.raises(tfgraph.Error, match="^CANCELLED"):
            model.run("y", {"n": ENDLESS})
    finally:
        done.set()
        thread.join()
        signal.signal(signal.SIGINT, usual)
    assert calls


def test_a_timeout_ends_a_run(graph):
    with pytest.raises(tfgraph.Error, match="^DEADLINE_EXCEEDED"):
        graph(COUNTING, timeout=0.2).run("y", {"n": ENDLESS})


def test_a_pickle_needs_no_files(models, tmp_path):
    model = tfgraph.load(shutil.copytree(models / "vocabulary", tmp_path / "model"), threads=1)
    fresh = pickle.dumps(model)
    model.signatures["serving_default"](word=["red"])
    used = pickle.dumps(model)
    shutil.rmtree(tmp_path / "model")
    for copy in (pickle.loads(fresh), pickle.loads(pickle.dumps(pickle.loads(used)))):
        outputs = copy.signatures["serving_default"](word=["red", "blue"])
        assert {key: value.tolist() for key, value in outputs.items()} == {
            "count": [9, 0],
            "line": [0, 2],
            "motto": b"hello",
        }
        assert copy.threads == 1
    with pytest.raises(tfgraph.Error, match="^NOT_FOUND: .*assets"):
        pickle.dumps(model)


def test_a_pickle_has_the_present_variables(models, tmp_path):
    model = tfgraph.load(shutil.copytree(models / "scale", tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    assert pickle.loads(pickle.dumps(model.signatures["serving_default"]))([[1, 1]])["y"].tolist() == [[3, 4]]
    model.signatures["train"](step=[10, 20])
    assert pickle.loads(pickle.dumps(model.signatures["serving_default"]))([[1, 1]])["y"].tolist() == [[13, 24]]

    old = tfgraph.load(models / "version_1/model.meta", checkpoint=models / "version_1/model")
    for _ in range(2):
        assert pickle.loads(pickle.dumps(old)).run("y", {"x": 1}) == old.run("y", {"x": 1}) == 6


def test_an_error_pickles():
    error = pickle.loads(pickle.dumps(tfgraph.Error(3, "why", 7)))
    assert (str(error), error.row) == ("INVALID_ARGUMENT: why", 7)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_model_with_running_threads_survives_a_fork(graph):
    model, ones = graph("input x: f32[?,?]; y = MatMul(x, x)", threads=2), np.ones((256, 256), "f4")

    def check():
        assert (model.run("y", {"x": ones}) == 256).all()

    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    check()
    child.join(60)
    assert child.exitcode == 0


def test_it_imports_no_optional_library():
    program = "import sys, tfgraph; tfgraph.spark.score; print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", program], check=True, capture_output=True, text=True
    ).stdout.split()
    assert "numpy" in imported and not {"pyarrow", "pandas", "polars", "pyspark", "typing_extensions"} & set(imported)
