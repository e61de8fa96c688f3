"""Python values as JSON data, and back with their types.

Plain JSON stands for itself. Anything else is an object with a `$` field that names its kind. Loading runs no
code and imports nothing that the data names: classes are looked up among those already loaded, built without
calling them, and replaced by a stand-in of the same name when they are not there.
"""

from retape.model.values.classes import StandIn
from retape.model.values.dump import describe, dump, message_of
from retape.model.values.load import load

__all__ = ["StandIn", "describe", "dump", "load", "message_of"]
