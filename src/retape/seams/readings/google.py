"""Lets google-auth replay without its key file.

The session holds the file with placeholders for its secrets. If the file is missing on replay, google-auth gets that,
with a new private key that is good for nothing but signing requests that the session will answer.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.engine.port import Port
from retape.seams.patching import patch
from retape.seams.readings import facts

_PLAIN = frozenset(
    {"type", "project_id", "quota_project_id", "client_email", "client_id", "token_uri", "universe_domain"}
    | {"service_account_impersonation_url", "delegates", "scopes", "expiry"}
)
# The other types name a file to read or a program to run.
_TYPES = ("service_account", "authorized_user", "impersonated_service_account")


@cache
def _private_key() -> str:
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return (
        rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    )


def _masked(lane: Port, path: Any) -> Any:
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return facts.masked(json.load(file), _PLAIN.__contains__, lane.redactor)
    return None


def _usable(stored: Any) -> dict[str, Any] | None:
    if not isinstance(stored, dict) or stored.get("type") not in _TYPES:
        return None
    info = dict(stored)
    if "source_credentials" in info:
        info["source_credentials"] = _usable(info["source_credentials"]) or {}
    if "private_key" in info:
        with port.unrecorded():
            info["private_key"] = _private_key()
    return info


def _stand_in(path: Any) -> dict[str, Any] | None:
    """What to use in place of this file, if it is missing and the session holds it."""
    lane = port.here()
    if lane is None or not isinstance(path, str | os.PathLike):
        return None
    with port.unrecorded():
        missing = not os.path.exists(path)
    if missing and not lane.replaying:
        return None
    stored = facts.recorded(lane, f"google key {os.path.basename(path)}", lambda: _masked(lane, path))
    return _usable(stored) if missing else None


def _install_default(default: ModuleType) -> None:
    @patch(default, "load_credentials_from_file")
    def from_file(real: Callable[..., Any], filename: Any, *args: Any, **kwargs: Any) -> Any:
        info = _stand_in(filename)
        return default.load_credentials_from_dict(info, *args, **kwargs) if info else real(filename, *args, **kwargs)

    @patch(default, "_get_gcloud_sdk_credentials")
    def from_gcloud(real: Callable[..., Any], **options: Any) -> Any:
        from google.auth import _cloud_sdk as sdk

        if (info := _stand_in(sdk.get_application_default_credentials_path())) is None:  # type: ignore[no-untyped-call]
            return real(**options)
        credentials, project = default.load_credentials_from_dict(info, **options)
        return credentials, project or sdk.get_project_id()  # type: ignore[no-untyped-call]


def _install_service_account(module: ModuleType) -> None:
    @patch(module, "from_filename")
    def from_filename(real: Callable[..., Any], filename: Any, *args: Any, **kwargs: Any) -> Any:
        info = _stand_in(filename)
        return (info, module.from_dict(info, *args, **kwargs)) if info else real(filename, *args, **kwargs)


def install(module: ModuleType) -> None:
    (_install_default if module.__name__.endswith("._default") else _install_service_account)(module)
