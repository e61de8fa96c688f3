"""Reads what is at a path, and decides how much of it a session may hold."""

import io
import os
import re
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from retape.base import machine
from retape.model.compare import Comparer
from retape.model.frozen import Payload, printable
from retape.model.held import LARGEST_FILE, MOST_BYTES, Kind, Left, Moment, Version, blocks_of
from retape.model.patterns import deferred
from retape.model.redaction import PLACEHOLDER, Redactor
from retape.seams.files import databases
from retape.seams.files.disk import entries_of, kind_of, status_of, target_of

TOO_LARGE = f"it is larger than {LARGEST_FILE >> 20} MiB"
_CREDENTIALS = "it holds credentials"
_NO_ROOM = f"the session already holds {MOST_BYTES >> 20} MiB of files"
_LONGEST_SHOWN = 2**16

_CREDENTIAL_FILE = deferred(
    r"(?i)(?:^|/)(?:"
    r"\.(?:ssh|gnupg|aws|azure|kube|docker)/.*|\.config/(?:gcloud|gh)/.*|\.?(?:credentials|secrets|keyrings)/.*"
    r"|[._](?:netrc|npmrc|pypirc|pgpass|git-credentials|vault-token)|\.env(?:\.[\w.-]+)?|[\w.-]+\.env|id_(?:rsa|ecdsa|ed25519)"
    r"|(?:[^/]*[._-])?(?:credentials?|creds|secrets?|token|o?auth|cookies|api[_-]?keys?|service[_-]account)"
    r"(?:\.(?:json|ya?ml|toml|ini|txt|pickle|pkl|db|sqlite3?))?|(?:keys|tokens)\.json"
    r"|[^/]*\.(?:pem|key|p12|pfx|jks|keytab)"
    r")$"
)
# In a file of credentials every text counts as secret, bar those of these fields.
_HARMLESS_FIELD = deferred(r"(?i)(?:type|scopes?|version|region|ur[il]|client_?id|expir\w*|_at)$")
_VARIABLE = deferred(r"(?m)^(\s*(?:export\s+)?([\w.]+)\s*=\s*)(\S.*?)(\r?)$")


class Copy(NamedTuple):
    """What is at a path. `content` is a file's bytes, a folder's entries or a link's target."""

    status: os.stat_result | None
    kind: Kind
    content: Any = None
    withheld: str = ""


class Unsafe(Exception):
    """Why a session may not hold this content."""


def outline(status: os.stat_result | None) -> Copy:
    return Copy(status, kind_of(status) or "absent")


def read(path: str, *, database: bool = False) -> Copy:
    """`database` says that the program may have it open in SQLite."""
    copy = outline(status := status_of(path))
    try:
        if copy.kind == "link":
            return copy._replace(content=os.readlink(path))
        if copy.kind == "folder":
            return copy._replace(content=entries_of(path))
        if status is None or copy.kind != "file":
            return copy
        if status.st_size > LARGEST_FILE:
            return copy._replace(withheld=TOO_LARGE)
        if not database:
            with open(path, "rb", buffering=0) as file:
                if not (content := file.read()).startswith(databases.MAGIC):
                    return copy._replace(content=content)
        if len(content := databases.read(path)) > LARGEST_FILE:
            return copy._replace(withheld=TOO_LARGE)
        return Copy(status, "database" if content else "file", content)
    except (OSError, databases.Unreadable) as error:
        return copy._replace(withheld=f"it cannot be read ({getattr(error, 'strerror', error)})")


def plain(copy: Copy) -> Any:
    """The content, in a form that is equal whenever the program could not tell two apart."""
    if copy.kind == "folder" and copy.content is not None:
        return [(entry.name, entry.kind) for entry in copy.content]
    try:
        return b"".join(databases.rows(copy.content)) if copy.kind == "database" else copy.content
    except databases.Unreadable:
        return copy.content


def is_credential_file(name: str) -> bool:
    return bool(_CREDENTIAL_FILE.search(name))


def unpacked(content: bytes) -> bytes:
    """What a compressed file holds, as far as the size limit. Any other file's bytes as they are."""
    import zipfile
    import zlib

    try:
        if content.startswith(b"\x1f\x8b"):
            import gzip

            return gzip.GzipFile(fileobj=io.BytesIO(content)).read(LARGEST_FILE)
        if content.startswith(b"PK\3\4"):
            inside = bytearray()
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                for member in archive.infolist():
                    with archive.open(member) as file:
                        inside += file.read(LARGEST_FILE - len(inside))
            return bytes(inside)
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile):
        pass
    return content


def _text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _has_secret(content: bytes, redactor: Redactor) -> bool:
    return redactor.chunks([content]) != [content]


def safe(name: str, copy: Copy, redactor: Redactor) -> bytes:
    """A file's content with placeholders for its secrets. Raises Unsafe if putting them in would damage it."""
    content: bytes = copy.content
    if content and is_credential_file(name):
        return _without_credentials(name, content, redactor)
    if not redactor.is_active:
        return content
    if copy.kind == "database":
        try:
            content = databases.redacted(content, redactor)
        except databases.Unreadable as error:
            raise Unsafe(f"it cannot be redacted ({error})") from None
        inside = plain(copy._replace(content=content))
    elif _text(content) is not None:
        return redactor.chunks([content])[0]
    elif content.startswith((b"\xff\xfe", b"\xfe\xff")):
        inside = content.decode("utf-16", errors="replace").encode()
    else:
        inside = unpacked(content)
    if _has_secret(inside, redactor):
        raise Unsafe("it has a secret in binary data")
    return content


def _without_credentials(name: str, content: bytes, redactor: Redactor) -> bytes:
    """Put placeholders in a credential file. Only in JSON and `.env` files is it known where secrets may be."""

    def masked(value: Any, field: str) -> Any:
        if isinstance(value, dict):
            return {key: masked(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [masked(item, field) for item in value]
        harmless = type(value) is not str or not value or PLACEHOLDER.fullmatch(value) or _HARMLESS_FIELD.search(field)
        return value if harmless else redactor.hide(field, value)

    def variable(line: re.Match[str]) -> str:
        start, field, value, end = line.groups()
        secret = redactor.is_secret_variable(field, value) or re.search(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{16}", value)
        return (
            start + redactor.hide(field, value.strip("\"'")) + end
            if secret and not PLACEHOLDER.search(value)
            else line[0]
        )

    if not redactor.enabled or (text := _text(content)) is None:
        raise Unsafe(_CREDENTIALS)
    text = text.removeprefix("\ufeff")
    if ".env" in name.rpartition("/")[2]:
        # A comment is often an old key, and a value of several lines a private one.
        text = re.sub(r"(?m)^[ \t]*#[^\r\n]*", "#", text)
        if _VARIABLE.sub("", text).strip("# \t\r\n"):
            raise Unsafe(_CREDENTIALS)
        return _VARIABLE.sub(variable, redactor.text(text)).encode()
    try:
        return msgspec.json.encode(masked(redactor.data(msgspec.json.decode(text, type=dict)), ""))
    except (msgspec.MsgspecError, RecursionError):
        raise Unsafe(_CREDENTIALS) from None


class Packer:
    """Makes the events that hold one session's files, and keeps them within its size limit."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._blocks: set[int] = set()
        self._room = MOST_BYTES

    def version(self, name: str, place: str, copy: Copy, moment: Moment, *, exact: bool) -> Payload:
        version, body = Version(path=name, moment=moment, kind=copy.kind, withheld=copy.withheld), {}
        if (status := copy.status) is not None:
            version.size, version.modified = status.st_size, max(status.st_mtime_ns, 0)
            version.mode = status.st_mode & (0o777 if os.access(place, os.W_OK) or not status_of(place) else 0o555)
        if copy.kind == "link":
            version.target = printable(copy.content or target_of(place) or "")
        elif copy.kind == "folder" and copy.content is not None:
            version.entries = [msgspec.structs.replace(entry, name=printable(entry.name)) for entry in copy.content]
            version.exact = exact
        elif copy.content is not None:
            try:
                body = {"body": {"blocks": self._within_limit(safe(name, copy, self._redactor))}}
            except Unsafe as why:
                version.withheld = str(why)
        return {**msgspec.to_builtins(version), **body}

    def _within_limit(self, content: bytes) -> list[Payload]:
        blocks = blocks_of(content)
        new = {hash(text): len(text) for block in blocks for text in block.values() if hash(text) not in self._blocks}
        if sum(new.values()) > self._room:
            raise Unsafe(_NO_ROOM)
        self._room -= sum(new.values())
        self._blocks.update(new)
        return blocks


def left(name: str, place: str, redactor: Redactor, *, database: bool = False) -> Left:
    """What to remember of a file that a run leaves behind, to compare with another run's. It has the text, if short."""
    copy = read(place, database=database)
    if copy.kind not in ("file", "database"):
        return Left()
    if copy.content is None or is_credential_file(name):
        whole = "" if database or is_credential_file(name) else machine.hash_file(place) or ""
        return Left(digest=whole or "unknown", sha256=whole)
    content = plain(copy)
    inside = unpacked(content)
    [clean] = redactor.chunks([inside])
    text = Comparer([machine.paths()]).neutral(PLACEHOLDER.sub("<secret>", clean.decode(errors="surrogateescape")))
    return Left(
        digest=sha256(text.encode(errors="surrogateescape")).hexdigest(),
        sha256=sha256(content).hexdigest() if clean == inside else "",
        text=text if len(clean) <= _LONGEST_SHOWN and _text(clean) is not None else None,
    )
