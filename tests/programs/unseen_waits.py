"""Threads that wait where the gate cannot see: on a raw lock, on a pipe, and in a busy loop."""

import _thread
import os
import threading

import httpx2

client, lock, answers, done = httpx2.Client(), _thread.allocate_lock(), {}, []
reader, writer = os.pipe()


def locked(name):
    for turn in range(2):
        with lock:
            answers[name, turn] = client.post(os.environ["WEB"] + "/echo?jitter=0.01", json=[name, turn]).json()


def piped():
    os.write(writer, client.get(os.environ["WEB"] + "/echo").content)
    done.append(True)


threads = [*(threading.Thread(target=locked, args=[name]) for name in "abc"), threading.Thread(target=piped)]
for thread in threads:
    thread.start()
print(os.read(reader, 100))
while not done:
    pass
for thread in threads:
    thread.join()
print(sorted(answers.items()))
