"""Regular expressions that are compiled when first used. A short run would spend longer compiling than matching."""

import re
from typing import Any, AnyStr, cast


class _Deferred:
    def __init__(self, source: Any, flags: int) -> None:
        self._arguments = (source, flags)

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(re.compile(*self._arguments), name)
        return found


def deferred(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    return cast("re.Pattern[AnyStr]", _Deferred(source, flags))
