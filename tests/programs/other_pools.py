"""multiprocessing's pool of threads, and a response that is still open as Python exits."""

import os
from multiprocessing.pool import ThreadPool

import requests

WEB = os.environ["WEB"]

with ThreadPool(3) as pool:
    print(list(pool.imap_unordered(lambda n: (n, requests.get(f"{WEB}/echo?jitter=0.02&n={n}").json()), range(6))))
unread = requests.get(WEB + "/stream", stream=True)
