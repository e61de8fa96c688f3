"""A jail for a command, made by Linux's bubblewrap: no network, and no files but the system's and those it is given."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping

_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc/alternatives /etc/ld.so.cache /etc/ssl/certs"
_ISOLATED = "--unshare-all --unshare-user --uid 1000 --gid 1000 --hostname retape --die-with-parent --new-session"


def jail(writable: Mapping[str, str], readable: Mapping[str, str], mounts: Iterable[str], folder: str) -> list[str]:
    """The words to put before a command that is to run in `folder`.

    `writable` and `readable` give the real path of each path inside. `mounts` are read-only and keep their paths.
    """
    words = [shutil.which("bwrap") or "bwrap", *_ISOLATED.split(), "--cap-drop", "ALL", "--proc", "/proc"]
    words += ["--dev", "/dev"]
    shown = _SYSTEM.split()
    for path in shown:
        words += ["--symlink", os.readlink(path), path] if os.path.islink(path) else ["--ro-bind-try", path, path]
    for option, paths in (("--bind", writable), ("--ro-bind", readable)):
        for inside, real in paths.items():
            words += [option, real, inside]
    for path in sorted(set(mounts)):
        if not any(path == other or path.startswith(other + "/") for other in shown):
            shown.append(path)
            words += ["--ro-bind-try", path, path]
    return [*words, "--chdir", folder, "--"]


def why_no_jail(environment: Mapping[str, str]) -> str | None:
    """Try to run a command in a jail, and say what stopped that, if anything did."""
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed (on Debian or Ubuntu: sudo apt-get install bubblewrap)"
    tried = subprocess.run([*jail({}, {}, (), "/"), "true"], capture_output=True, env=environment)
    said = tried.stderr.decode(errors="replace").strip()
    return f"bubblewrap cannot make one here ({said})" if tried.returncode else None
