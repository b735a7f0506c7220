"""A model in a process that forks, as a web server with workers does."""

import os
import signal
import threading

import pytest
from systems import posix_only

import streamgd

pytestmark = [posix_only, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]


def status_of_child(work):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1]


def test_a_child_can_use_a_model_that_a_thread_was_using():
    model, inside, forking = streamgd.Model(), threading.Event(), threading.Event()

    class SlowRow(dict):
        def items(self):
            inside.set()
            forking.wait(0.2)
            return super().items()

    def use():
        assert model.step == 2
        model.predict_one({"x": 1})

    model.learn_one({"x": 1}, 2)
    (thread := threading.Thread(target=model.learn_one, args=(SlowRow(x=2), 4))).start()
    inside.wait()
    assert status_of_child(use) == 0
    forking.set()
    thread.join()


def test_workers_that_share_a_checkpoint_are_warned_once(tmp_path, caplog):
    model = streamgd.Model()
    model.checkpoint(tmp_path / "m", every=1)
    model.learn_one({"x": 1}, 2)
    model.save(tmp_path / "m")
    model.learn_one({"x": 2}, 4)
    assert not caplog.messages
    for _ in range(2):
        assert status_of_child(lambda: model.learn_one({"x": 3}, 6)) == 0
        model.learn_one({"x": 4}, 8)
    assert caplog.text.count("Another process") == 1
