"""One contract for both halves of `base/system`: what Linux does, and the fallback for other systems."""

import os
import socket
import subprocess
import sys
import threading
import time

import pytest

from retape.base import system
from retape.base.system import linux, portable


@pytest.fixture(params=[linux, portable] if sys.platform == "linux" else [portable], ids=lambda half: half.__name__)
def half(request):
    return request.param


def test_a_thread_has_cpu_time_until_it_ends():
    used = []

    def work():
        before = system.thread_cpu_seconds(threading.get_ident())
        sum(range(300_000))
        used.append(system.thread_cpu_seconds(threading.get_ident()) - before)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert used[0] > 0
    assert system.thread_cpu_seconds(thread.ident) is None
    assert not system.is_thread_runnable(thread.ident)


def test_without_a_clock_for_each_thread_there_is_no_cpu_time(monkeypatch):
    monkeypatch.delattr(time, "pthread_getcpuclockid", raising=False)
    assert system.thread_cpu_seconds(threading.get_ident()) is None


def test_only_linux_says_that_this_thread_runs(half):
    assert half.is_thread_runnable(threading.get_ident()) == (half is linux)


def test_a_child_is_listed_and_alive_until_it_ends(half):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, preexec_fn=half.die_with_parent()) as child:
        assert child.pid in half.children()
        assert half.is_alive(child.pid)
    assert child.pid not in half.children()
    assert not half.is_alive(child.pid)


def test_only_linux_names_the_owner_of_a_connection(half):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        ports = (client.getsockname()[1], server.getsockname()[1])
        assert half.connection_owner(ports, []) == (os.getpid() if half is linux else None)


def test_listing_frames_survives_a_garbage_collection(project):
    """Freeing a thread-local takes the lock that Python 3.11 holds while it lists frames."""
    program = """
    import gc, threading
    from retape.base import system

    def look():
        gc.collect()
        garbage = [threading.local()]
        garbage.append(garbage)
        del garbage
        return system.top_frames()

    for threshold in range(1, 20):
        gc.set_threshold(threshold)
        assert threading.get_ident() in look()
    assert gc.isenabled()
    """
    project.run("python", project.write("look.py", program), timeout=60)
