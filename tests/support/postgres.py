"""A private PostgreSQL server on loopback, made from this machine's own programs. It asks for a password."""

import glob
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

USER = "tester"
# It has to be percent-encoded in a URL, and both spellings hold SECRET, which is what tests search for.
SECRET = "hunter2Xq"
PASSWORD = f"{SECRET}@/%"

_SETTINGS = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off", "shared_buffers": "32MB"}
_POOLER = """
[databases]
* = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 1
"""


def programs():
    """The folder that holds `initdb` and `postgres`, or None. Debian keeps them off the path."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class Cluster:
    def __init__(self):
        # Not under pytest's folders, which the server's user cannot enter.
        self._folder = Path(tempfile.mkdtemp(prefix="retape-postgres-"))
        self._names = itertools.count()
        self._process = None
        self._as_user = {}
        self.port = None

    def __enter__(self):
        try:
            (self._folder / "password").write_text(PASSWORD)
            if os.geteuid() == 0:
                # PostgreSQL refuses to run as root.
                user = pwd.getpwnam("nobody")
                self._as_user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
                for path in (self._folder, self._folder / "password"):
                    os.chown(path, user.pw_uid, user.pw_gid)
            # Most servers do not sort text by its bytes, so this one does not either.
            locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"]
            options = ["--auth=scram-sha-256", "--pwfile=password", f"--username={USER}", "--no-sync", *locale]
            assert self._spawn("initdb", *options).wait() == 0, self._log()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def url(self, database="postgres", user=USER):
        return f"postgresql://{user}:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        """The URL of an empty database."""
        name = f"test{next(self._names)}"
        sql(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        """Start the server, on the port that it had before if it had one, and wait until it answers."""
        import psycopg

        self.port = self.port or _free_port()
        settings = [f"--{name}={value}" for name, value in _SETTINGS.items()]
        self._process = self._spawn("postgres", f"--port={self.port}", *settings)
        while True:
            assert self._process.poll() is None, self._log()
            try:
                return psycopg.connect(self.url()).close()
            except psycopg.OperationalError:
                time.sleep(0.05)

    def stop(self, *, crash=False):
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    @contextmanager
    def pooled(self, url):
        """The same database through PgBouncer, which lends all its clients one connection, a transaction at a time."""
        import psycopg

        port = _free_port()
        (self._folder / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        (self._folder / "pooler.ini").write_text(_POOLER.format(server=self.port, port=port))
        url = url.replace(f":{self.port}/", f":{port}/")
        with open(self._folder / "log", "ab") as log:
            process = subprocess.Popen([pgbouncer(), "pooler.ini"], cwd=self._folder, stderr=log, **self._as_user)
        try:
            while True:
                assert process.poll() is None, self._log()
                try:
                    psycopg.connect(url).close()
                    break
                except psycopg.OperationalError:
                    time.sleep(0.05)
            yield url
        finally:
            process.kill()
            process.wait()

    def _spawn(self, program, *arguments):
        with open(self._folder / "log", "ab") as log:
            command = [programs() / program, "-D", "data", *arguments]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, env={}, **self._as_user)

    def _log(self):
        return (self._folder / "log").read_text()


def sql(url, statement, *parameters):
    """Run a statement where a store's tables are, and return its rows."""
    import psycopg

    with psycopg.connect(url, autocommit=True, options="-c search_path=retape,public") as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


def _free_port():
    """One below the range that the system hands out, so that nothing takes it while the server restarts."""
    for port in range(20_000 + os.getpid() % 10_000, 32_000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise OSError("no port is free")
