"""Calls with something to compare in each of their parts."""

import io
import os
import subprocess
import urllib.request
from email.message import EmailMessage

import requests

import retape

WEB = os.environ["WEB"]


@retape.tool
def upload(content, *, labels):
    return os.urandom(4).hex()


def letter(subject):
    message = EmailMessage()
    message["Subject"] = subject
    return message


print(requests.get(WEB + "/echo", params={"key": "scratch", "page": 2}, headers={"X-Tenant": "north"}).json())
print(requests.post(WEB + "/echo", json={"to": ["ada"], "limit": 5}, cookies={"theme": "dark"}).json())
print(requests.post(WEB + "/echo", data={"note": "hello"}, files={"report": ("a.txt", b"figures")}).json())
print(urllib.request.urlopen(urllib.request.Request(WEB + "/echo", b"raw", {"If-Match": "v1"})).read())
print(upload(io.BytesIO(b"bytes"), labels={"size": (3, "kg")}), upload(letter("Hello"), labels=None))
print(subprocess.run(["env"], env={"MODE": "dry"}, cwd="/usr", capture_output=True).stdout)
print(retape.value("size", os.path.getsize, "/usr"))
