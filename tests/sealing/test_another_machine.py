"""A session replays in other folders, on another kernel, for another user, and without the cloud's key files."""

import hashlib
import json
import random
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support.project import Project

from retape.mock import MockProvider, Reply
from retape.model.folders import Translation

AGENT = ("--", "python", "agent.py")
PATHS = """
import json, os, pathlib, retape, subprocess, urllib.request
here = os.getcwd()

def ask(stream):
    body = json.dumps({"model": "m", "stream": stream, "messages": [{"role": "user", "content": here}]}).encode()
    return urllib.request.urlopen(os.environ["URL"] + "/v1/chat/completions", body).read().decode()

@retape.tool
def files():
    return {here: [pathlib.Path.home(), pathlib.Path("notes.txt").resolve()]}

@retape.tool
def missing():
    open(f"{here}/none")

try:
    missing()
except OSError as error:
    print(error.filename == f"{here}/none")
print(subprocess.check_output(["pwd"], text=True) == f"{here}\\n", os.environ["DATA"] == f"{here}/data")
print(files() == {here: [pathlib.Path.home(), pathlib.Path(here, "notes.txt")]})
print(retape.value("here", os.getcwd) == here)
print(json.loads(ask(False))["choices"][0]["message"]["content"] == f"{here}/notes.txt")
events = [json.loads(line[6:]) for line in ask(True).splitlines() if line.startswith("data: {")]
print(open("".join(c["delta"].get("content") or "" for event in events for c in event["choices"])).read())
"""
IDENTITY = """
import getpass, os, platform, pwd, retape, socket, sysconfig
seen = [platform.release(), platform.platform(), *platform.uname(), platform.machine(), os.uname().release]
seen += [socket.gethostname(), getpass.getuser(), os.environ["USER"], pwd.getpwuid(os.getuid()).pw_name]
retape.tool(lambda seen: None, name="report")(seen)
print(seen)
"""


@pytest.fixture
def elsewhere(tmp_path):
    return Project(tmp_path / "another machine" / "checkout")


def carry(project, elsewhere):
    project.retape("export", "-o", elsewhere.folder / "run.jsonl")
    shutil.copy(project.folder / "agent.py", elsewhere.folder)
    return (elsewhere.folder / "run.jsonl").read_text()


def test_recorded_paths_are_todays(project, elsewhere):
    for one in (project, elsewhere):
        one.write("notes.txt", "noted")
    project.write("agent.py", PATHS)
    with MockProvider(lambda request: Reply(f"{project.folder}/notes.txt")) as provider:
        recorded = project.record(env={"URL": provider.url, "DATA": f"{project.folder}/data"})
    assert recorded.stdout.split() == ["True"] * 6 + ["noted"]
    carry(project, elsewhere)
    shutil.rmtree(project.folder)
    elsewhere.same_again(recorded, "run.jsonl", *AGENT)


def test_a_fork_and_an_accepted_replay_remember_both_folders(project, elsewhere, tmp_path):
    source = (
        "import os, retape\nsay = retape.tool(lambda *words: None, name='say')\nsay(os.getcwd())\nsay(os.getcwd(), 1)"
    )
    project.write("agent.py", source)
    project.record()
    carry(project, elsewhere)
    elsewhere.edit("agent.py", ", 1)", ", 2)")
    elsewhere.retape("fork", "run.jsonl", *AGENT)
    elsewhere.replay()
    elsewhere.replay("run.jsonl", "--accept", *AGENT)
    third = Project(tmp_path / "third")
    shutil.copy(elsewhere.folder / "agent.py", third.folder)
    third.replay(elsewhere.folder / "run.jsonl", *AGENT)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/u/app/a.py:3 in /u/app.", "/new/a.py:3 in /new."),
        (r'"x\n/u/app" file:///u/b', r'"x\n/new" file:///home/é/b'),
        *((same, same) for same in ("/u/venv/lib", "https://host/u/app", "/ux /u.old ./u", "/u/app\0\0")),
    ],
)
def test_only_whole_folders_are_translated_wherever_a_stream_is_cut(text, expected):
    old, new = {"cwd": "/u/app", "home": "/u"}, {"cwd": "/new", "home": "/home/é"}
    translation = Translation(old | {"prefix": "/u/venv"}, new | {"prefix": "/u/venv"})
    assert translation.text(text) == expected
    chance, data = random.Random(text), text.encode()
    for _ in range(50):
        cuts = [0, *sorted(chance.choices(range(len(data)), k=4)), len(data)]
        chunks = [data[cuts[n] : cuts[n + 1]] for n in range(5)]
        translated = translation.chunks(chunks)
        assert b"".join(translated).decode() == expected
        assert list(map(bool, translated)) == list(map(bool, chunks))


def test_the_platform_host_and_user_are_the_recordings(project):
    project.write("agent.py", IDENTITY + "socket.getaddrinfo(socket.gethostname(), 0) if 'LOOK' in os.environ else 0")
    project.write(
        "laptop.py",
        """
        import pwd, retape, runpy, socket
        socket.gethostname = lambda: "laptop.invalid"
        pwd.getpwuid = lambda uid: pwd.struct_passwd(("ada", "x", uid, 0, "", "/", ""))
        with retape.record():
            runpy.run_path("agent.py")
        """,
    )
    recorded = project.run("setarch", "--uname-2.6", "python", "laptop.py", env={"USER": "ada"})
    assert recorded.stdout.count("2.6.") == 4 and "'laptop.invalid', 'ada', 'ada', 'ada'" in recorded.stdout
    project.write("here.py", "import socket\nsocket.gethostname = lambda: 'localhost'\nimport retape, runpy")
    project.edit("here.py", "retape, runpy", "retape, runpy\nwith retape.replay():\n    runpy.run_path('agent.py')")
    assert project.run("python", "here.py", env={"USER": "ci", "LOOK": "1"}).stdout == recorded.stdout
    project.same_again(recorded, *AGENT, env={"USER": "ci"})


def test_a_library_that_is_being_imported_sees_the_real_platform(project):
    project.write("site-packages/native.py", "import os\nRELEASE = os.uname().release")
    project.write(
        "agent.py",
        """
        import os, sys
        sys.path.append("site-packages")
        own = os.uname().release
        import native
        print(own == native.RELEASE)
        """,
    )
    assert project.record().stdout == "True\n"
    assert project.run("setarch", "--uname-2.6", "retape", "replay").stdout == "False\n"


def test_a_variable_of_one_letter_is_restored_only_if_it_was_read(project):
    project.write("agent.py", "import os\ndict(os.environ)\nprint(os.environ['N'])")
    project.same_again(project.record(env={"N": "3", "K": "unread"}))
    assert "unread" not in json.dumps(project.events())


@pytest.fixture
def cloud(project):
    """Gives out tokens, and answers any other call. It keeps each request's headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.seen.append(f"{self.headers}{self.rfile.read(int(self.headers['content-length'] or 0))}")
            role = {"accessKeyId": "ASIAROLE0000EXAMPLE0", "secretAccessKey": "r0le" * 10, "sessionToken": "s3ss" * 10}
            token = {"access_token": "ya29.c." + "t0k3n" * 8, "expires_in": 3600}
            body = json.dumps(token | {"roleCredentials": role | {"expiration": 4 * 10**12}}).encode()
            self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_aws_profiles_are_not_needed(project, elsewhere, cloud):
    key, secret, token = "AKIAPROFILE00EXAMPLE", "pr0f1le" * 6, "s1gn0n" * 6
    project.write("../home/.aws/credentials", f"[keys]\naws_access_key_id={key}\naws_secret_access_key={secret}")
    project.write(
        "../home/.aws/config",
        """
        [profile keys]
        region = eu-west-3
        [profile sso]
        region = eu-north-1
        sso_session = work
        sso_account_id = 111122223333
        sso_role_name = Reader
        [sso-session work]
        sso_region = eu-north-1
        sso_start_url = https://start.invalid
        [profile unrelated]
        region = us-west-2
        """,
    )
    cached = {"accessToken": token, "expiresAt": "2099-01-01T00:00:00Z"}
    project.write(f"../home/.aws/sso/cache/{hashlib.sha1(b'work').hexdigest()}.json", json.dumps(cached))
    project.write(
        "agent.py",
        """
        import boto3
        for profile in ("keys", "sso"):
            client = boto3.Session(profile_name=profile).client("bedrock-runtime")
            reply = client.invoke_model(modelId="m", body=b"{}")
            print(client.meta.region_name, reply["ResponseMetadata"]["HTTPStatusCode"])
        """,
    )
    project.env["AWS_ENDPOINT_URL"] = elsewhere.env["AWS_ENDPOINT_URL"] = cloud.url
    recorded = project.record()
    assert recorded.stdout == "eu-west-3 200\neu-north-1 200\n"
    bundle = carry(project, elsewhere)
    assert not [word for word in (key, secret, token, "unrelated") if word in bundle]
    cloud.seen.clear()
    elsewhere.same_again(recorded, "run.jsonl", *AGENT)
    assert not cloud.seen
    project.edit("agent.py", 'b"{}"', 'b"[]"')
    project.retape("fork")
    assert key in cloud.seen[0] and "redacted" not in "".join(cloud.seen)


def test_a_bundles_aws_profile_runs_no_program(project, elsewhere):
    keys = json.dumps({"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b"})
    project.write("../home/login", f"#!/bin/sh\necho '{keys}'").chmod(0o755)
    project.write("../home/.aws/config", "[default]\ncredential_process = ../home/login")
    project.write("agent.py", "import botocore.session\nprint(bool(botocore.session.Session().get_credentials()))")
    recorded = project.record()
    carry(project, elsewhere)
    assert "credential_process applies only with --trust" in elsewhere.replay("run.jsonl", *AGENT, code=1).stderr
    elsewhere.same_again(recorded, "run.jsonl", "--trust", *AGENT)


def test_google_key_files_are_not_needed(project, elsewhere, cloud):
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    key = rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()
    account = {"type": "service_account", "project_id": "p", "client_email": "a@p.invalid", "private_key": key}
    path = project.write("../home/key.json", json.dumps(account | {"token_uri": cloud.url}))
    user = {"type": "authorized_user", "client_id": "1", "client_secret": "cl1ent" * 4, "refresh_token": "r3fresh" * 4}
    project.write("../home/.config/gcloud/application_default_credentials.json", json.dumps(user))
    project.write("bin/gcloud", "#!/bin/sh\necho mine").chmod(0o755)
    project.write(
        "agent.py",
        """
        import google.auth, os
        from google.auth.transport.requests import Request
        from google.oauth2.service_account import Credentials
        credentials, project = google.auth.default(scopes=["all"])
        credentials.refresh(Request())
        print(project, credentials.valid)
        print(Credentials.from_service_account_file(os.environ.pop("GOOGLE_APPLICATION_CREDENTIALS")).signer_email)
        credentials, project = google.auth.default()
        print(project, credentials.client_id)
        """,
    )
    project.env["NO_GCE_CHECK"] = elsewhere.env["NO_GCE_CHECK"] = "true"
    programs = f"{project.folder}/bin:{project.env['PATH']}"
    recorded = project.record(env={"GOOGLE_APPLICATION_CREDENTIALS": str(path), "PATH": programs})
    assert recorded.stdout == "p True\na@p.invalid\nmine 1\n" and len(cloud.seen) == 1
    assert {event["payload"]["url"].rstrip("/") for event in project.events(type="http:request")} == {cloud.url}
    bundle = carry(project, elsewhere)
    assert not [word for word in (key.split("\n")[2], user["client_secret"], user["refresh_token"]) if word in bundle]
    shutil.rmtree(project.env["HOME"])
    elsewhere.same_again(recorded, "run.jsonl", *AGENT)
    assert len(cloud.seen) == 1
