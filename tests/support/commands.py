"""Runs the `retape` command in a fork of a process that has imported it, which halves the cost of most tests.

The command still has a process, variables, a folder and streams of its own, and starts the program as usual.
"""

import atexit
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache


@cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        server = subprocess.Popen(command, env={"LANG": "C.UTF-8"}, pass_fds=[theirs.fileno()], **pipes)
    atexit.register(lambda: (ours.close(), server.kill(), server.communicate()))
    return ours


def _read(descriptor):
    with open(descriptor) as pipe:
        return pipe.read()


def _write(descriptor, text):
    with suppress(BrokenPipeError), open(descriptor, "w") as pipe:
        pipe.write(text)


def run(command, folder, env, input, timeout):
    stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
    news, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    given = [stdin[0], stdout[1], stderr[1], theirs.detach()]
    socket.send_fds(_server(), [json.dumps([command, str(folder), env], default=str).encode()], given)
    for descriptor in given:
        os.close(descriptor)
    threads = ThreadPoolExecutor(3)
    threads.submit(_write, stdin[1], input)
    printed = [threads.submit(_read, pipe[0]) for pipe in (stdout, stderr)]
    threads.shutdown(wait=False)
    with news:
        news.settimeout(timeout)
        pid = int(news.recv(64))
        try:
            code = int(news.recv(64))
        except TimeoutError:
            os.kill(pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, code, *(text.result(timeout) for text in printed))


def _serve(control):
    """Returns only in the process that is to run a command."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (order := socket.recv_fds(control, 2**17, 4))[0]:
        descriptors = order[1]
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if pid := os.fork():
                for descriptor in descriptors[:3]:
                    os.close(descriptor)
                os.write(descriptors[3], b"%d" % pid)
                os.write(descriptors[3], b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os._exit(0)
            for number in range(3):
                os.dup2(descriptors[number], number)
            for descriptor in descriptors:
                os.close(descriptor)
            return json.loads(order[0])
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


if __name__ == "__main__":
    from retape.cli import app, main

    for name in ("record", "replay", "fork", "show", "ls", "export"):
        app.group.get_command(None, name)
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as control:
        sys.argv[:], folder, env = _serve(control)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    main()
