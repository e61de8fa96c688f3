"""The page: its modules, its style and its content security policy, as one HTML document.

Only what is written here can run. The policy allows no other script or style, no string to become markup, and no
request but those of a served page to its own server. Data is JSON in which no tag can begin.
"""

import json
import secrets
from base64 import b64encode
from importlib.resources import files

import msgspec

_WEB = files("retape.viewer") / "web"
_VENDORED = {"preact": "preact.js", "preact/hooks": "hooks.js", "htm": "htm.js"}
_POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; connect-src {connect}; "
    "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


def _import_map() -> str:
    """A browser gives a file no modules from its neighbours, and a report has none, so each is a data URL."""
    own = {f"viewer/{file.name}": file for file in _WEB.iterdir() if file.name.endswith(".js")}
    imports = {}
    for name, file in (own | {name: _WEB / "vendor" / file for name, file in _VENDORED.items()}).items():
        source = file.read_bytes() + f"\n//# sourceURL={name}".encode()
        imports[name] = "data:text/javascript;charset=utf-8;base64," + b64encode(source).decode()
    return json.dumps({"imports": imports}, sort_keys=True)


def render(data: object, *, served: bool) -> bytes:
    """`data` is what web/data.js reads."""
    nonce = secrets.token_urlsafe(18)
    notices = ("README.md", "LICENSE.preact", "LICENSE.htm")
    page = (
        (_WEB / "index.html")
        .read_text("utf-8")
        .format(
            policy=_POLICY.format(nonce=nonce, connect="'self'" if served else "'none'"),
            nonce=nonce,
            style=(_WEB / "style.css").read_text("utf-8"),
            imports=_import_map(),
            data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
            licences="\n".join((_WEB / "vendor" / name).read_text("utf-8") for name in notices),
        )
    )
    return page.encode()
