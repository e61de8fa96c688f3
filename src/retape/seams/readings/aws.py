"""Lets botocore replay without `~/.aws`. The session holds the profile that was used, with placeholders for secrets."""

import re
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.engine.port import Local, Port
from retape.seams.patching import patch
from retape.seams.readings import facts

_SECRET = re.compile(r"(?i)key|secret|token$|password|external_?id")
# These name a program to run or a file to read.
_NEED_TRUST = ("credential_process", "web_identity_token_file")
_SECTIONS = {"source_profile": "profiles", "sso_session": "sso_sessions", "services": "services"}


class _Profiles(Local):
    def __init__(self, main: Port) -> None:
        self.restored: dict[str, Any] = {}


def _masked(lane: Port, value: Any) -> Any:
    return facts.masked(value, lambda field: not _SECRET.search(field), lane.redactor)


def _used(config: dict[str, Any], profile: str) -> dict[str, Any]:
    """A profile and the sections that it refers to. The user's other profiles are none of the session's business."""
    used: dict[str, Any] = {}
    wanted = [("profiles", profile)]
    for kind, name in wanted:
        if name not in used.get(kind, ()) and (section := config.get(kind, {}).get(name)) is not None:
            used.setdefault(kind, {})[name] = {key: value for key, value in section.items() if key != "ca_bundle"}
            wanted += [(other, section[option]) for option, other in _SECTIONS.items() if option in section]
    return used


def _restore(lane: Port, config: dict[str, Any], used: dict[str, Any]) -> None:
    for kind in _SECTIONS.values():
        for name, stored in used.get(kind, {}).items():
            today = config.setdefault(kind, {}).get(name, {})
            section = facts.filled(lane.in_todays_folders(stored), today)
            section.pop("ca_bundle", None)
            section |= {"ca_bundle": today["ca_bundle"]} if "ca_bundle" in today else {}
            for option in () if lane.trusted else _NEED_TRUST:
                if section.get(option, today.get(option)) != today.get(option):
                    del section[option]
                    lane.warn(f"The session came from a file, so its AWS {option} applies only with --trust.")
            config[kind][name] = section
            if kind == "profiles":
                lane.local(_Profiles).restored[name] = section


def _scoped_config(real: Callable[[Any], Any], session: Any) -> Any:
    if (lane := port.here()) is not None:
        profile, config = session.get_config_variable("profile") or "default", session.full_config
        used = facts.recorded(lane, f"aws profile {profile}", lambda: _masked(lane, _used(config, profile)))
        if used and vars(session).get("_retape_profile") is not used:
            session._retape_profile = used
            _restore(lane, config, used)
    return real(session)


def _shared_keys(real: Callable[[Any], Any], provider: Any) -> Any:
    """This provider reads its file for itself, and does not go by the session's configuration."""
    found, lane = real(provider), port.here()
    if found is None and lane is not None and (restored := lane.local(_Profiles).restored):
        provider._ini_parser = lambda path: restored
        return real(provider)
    return found


def _cached(real: Callable[[Any, str], Any], cache: Any, key: str) -> Any:
    """A single sign-on's token is a file in such a cache."""
    if (lane := port.here()) is None:
        return real(cache, key)
    name = f"aws cache {key}"
    try:
        today = real(cache, key)
    except KeyError:
        if lane.replaying and (stored := facts.recorded(lane, name, dict)):
            return facts.filled(stored, None)
        raise
    return facts.filled(facts.recorded(lane, name, partial(_masked, lane, today)) or today, today)


def _is_cached(real: Callable[[Any, str], bool], cache: Any, key: str) -> bool:
    lane = port.here()
    return real(cache, key) or bool(lane and lane.replaying and facts.recorded(lane, f"aws cache {key}", dict))


def install(session: ModuleType) -> None:
    botocore = session.botocore
    patch(session.Session, "get_scoped_config")(_scoped_config)
    patch(botocore.credentials.SharedCredentialProvider, "load")(_shared_keys)
    patch(botocore.utils.JSONFileCache, "__getitem__")(_cached)
    patch(botocore.utils.JSONFileCache, "__contains__")(_is_cached)
