"""What a session may make its replay do. One that came from a file grants nothing, unless the reader trusts it."""

import shlex
from typing import NamedTuple

from retape.base.settings import Settings
from retape.model.manifest import Manifest
from retape.model.patterns import deferred

# Variables by which Python, a library, or a program that is passed through can be told to load or run something.
_LOADS_CODE = deferred(
    r"(?:_?(?:PYTHON|JAVA_|JDK_)|LD_|DYLD_|PYTEST_|RETAPE_|COV_|COVERAGE_|BASH_|PERL5|RUBY(?:OPT|LIB)|LUA_|PIP_"
    r"|UV_|CONDA_|XDG_|OPENSSL_|GCONV_|GLIBC_|OTEL_PYTHON_|NPM_CONFIG_|GIT_(?:SSH|EXEC|CONFIG|EXTERNAL|TEMPLATE|DIR)).*"
    r"|LESSOPEN|IFS|PS4|ZDOTDIR|HOME|NODE_OPTIONS|MPLBACKEND|KUBECONFIG|AWS_CONFIG_FILE|AWS_SHARED_CREDENTIALS_FILE"
    r"|PATH|CLASSPATH|NODE_PATH|.*_(?:LIBRARY|LIB|PLUGINS?|MODULES?|EXE|EXEC|EXECUTABLE|BIN|BINARY)_(?:PATH|DIR)"
    r"|(?:.*_)?(?:SHELL|EDITOR|VISUAL|PAGER|BROWSER|ASKPASS|PRELOAD|PLUGINS?|MODULES?|LIBRARY|EXECUTABLE|BINARY"
    r"|COMMAND|CMD)"
)


class Trust(NamedTuple):
    # The session is a bundle, was imported, or is a fork of such a one.
    foreign: bool
    trusted: bool
    # What is live: all that the reader passes through, and what the session does if it is trusted.
    pass_through: tuple[str, ...]
    # The rest of what the session passes through.
    withheld: tuple[str, ...]

    @classmethod
    def of(cls, manifest: Manifest, settings: Settings, *, bundle: bool = False) -> "Trust":
        foreign = bundle or manifest.source is not None or manifest.capture.foreign
        asked = tuple(name for name in manifest.capture.pass_through if name not in settings.pass_through)
        if settings.trust or not foreign:
            return cls(foreign, True, (*asked, *settings.pass_through), ())
        return cls(foreign, False, settings.pass_through, asked)

    def allows_variable(self, name: str) -> bool:
        return self.trusted or not loads_code(name)

    def explain(self, variables: list[str]) -> list[str]:
        """What to say of what was withheld. `variables` are the names of those that the session holds."""
        parts = [f"--pass-through {shlex.quote(name)}" for name in self.withheld]
        parts += [f"the variable {name}" for name in dict.fromkeys(variables) if not self.allows_variable(name)]
        remedy = "If you trust the session, add --trust, or trust=True in Python."
        return [
            f"The session came from a file, so this of it was not applied: {', '.join(parts[:10])}. {remedy}"
        ] * bool(parts)


def loads_code(variable: str) -> bool:
    return _LOADS_CODE.fullmatch(variable.upper()) is not None
