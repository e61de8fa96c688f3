"""The platform, the host's name and the user's name. Agents put them in prompts, so a replay gives the recorded ones.

Code that chooses a native library or program by them has to get the real ones. That is taken to be the packaging
tools, and any library that asks for more than a name while it is being imported.
"""

import os
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.seams.callers import site
from retape.seams.patching import patch, when_imported
from retape.seams.readings import facts

_CHOOSE_NATIVE_CODE = ("sysconfig", "ctypes", "packaging", "distutils", "setuptools", "pkg_resources", "cffi", "pip")
_ONLY_NAMES = ("node", "release", "version", "platform", "gethostname", "getfqdn", "getuser", "getlogin", "getpwuid")
_TEXTS = ("node", "release", "version", "platform", "system", "machine", "processor", "python_version")


def _recorded(function: str, ask: Callable[[], Any], arguments: str = "") -> Any:
    """The session's answer, or None if the caller is to get the real one."""
    at = site()
    if at is None or (at.on_import and function not in _ONLY_NAMES):
        return None
    if at.caller.partition(":")[0].partition(".")[0] in _CHOOSE_NATIVE_CODE:
        return None
    return facts.recorded(at.lane, function + arguments, ask)


def _answer(function: str, rebuild: Callable[[Any], Any], real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def ask() -> Any:
        try:
            value = real(*args, **kwargs)
        except OSError as error:
            return {"error": [error.errno, error.strerror]}
        return {"result": [*value] if isinstance(value, tuple) else value}

    found = _recorded(function, ask, f" {args} {kwargs}" if args or kwargs else "")
    if found is None:
        # One of these functions may call another, whose recorded answer it would keep in a cache.
        with port.unrecorded():
            return real(*args, **kwargs)
    if "error" in found:
        raise OSError(*found["error"])
    return rebuild(found["result"])


def _answer_from_session(module: ModuleType, function: str, rebuild: Callable[[Any], Any] = str) -> None:
    patch(module, function, in_lanes=True)(partial(_answer, function, rebuild))


def _install_platform(platform: ModuleType) -> None:
    def uname(fields: list[str]) -> Any:
        result = platform.uname_result(*fields[:5])
        vars(result)["processor"] = fields[5]
        return result

    for function in _TEXTS:
        _answer_from_session(platform, function)
    for function in ("architecture", "libc_ver", "python_version_tuple"):
        _answer_from_session(platform, function, tuple)
    _answer_from_session(platform, "freedesktop_os_release", dict)
    patch(platform, "uname", in_lanes=True)(partial(_answer, "platform.uname", uname))


def _install_socket(socket: ModuleType) -> None:
    real_name = socket.gethostname

    def todays(host: Any) -> Any:
        """The recorded name stands for this machine."""
        lane = port.here()
        known = lane and lane.replaying and isinstance(host, str) and facts.given(lane, "gethostname")
        return real_name() if known and known.get("result") == host else host

    def look_up(real: Callable[..., Any], host: Any, *args: Any, **kwargs: Any) -> Any:
        return real(todays(host), *args, **kwargs)

    def full_name(real: Callable[..., Any], name: str = "") -> Any:
        return _answer("getfqdn", str, real) if todays(name) in ("", real_name()) else real(name)

    _answer_from_session(socket, "gethostname")
    patch(socket, "getfqdn", in_lanes=True)(full_name)
    for function in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
        patch(socket, function, in_lanes=True)(look_up)


def _user_entry(real: Callable[[int], Any], uid: int) -> Any:
    entry = real(uid)
    name = _recorded("getpwuid", lambda: entry.pw_name) if uid == os.getuid() else None
    return entry if name is None else type(entry)((name, *entry[1:]))


def install() -> None:
    _answer_from_session(os, "uname", os.uname_result)
    _answer_from_session(os, "getlogin")
    when_imported("platform", _install_platform)
    when_imported("socket", _install_socket)
    when_imported("getpass", lambda getpass: _answer_from_session(getpass, "getuser"))
    when_imported("pwd", lambda pwd: patch(pwd, "getpwuid", in_lanes=True)(_user_entry))
