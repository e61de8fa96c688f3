"""All that differs between operating systems. `linux` and `portable` offer the same functions.

This is loaded before every program, and by the supervisor inside a jail, so it imports little and no other package.
"""

import os
import sys

from retape.base.system import portable

if sys.platform == "linux":
    from retape.base.system import linux as _here
else:
    _here = portable

thread_cpu_seconds = portable.thread_cpu_seconds
top_frames = portable.top_frames
is_thread_runnable = _here.is_thread_runnable
children = _here.children
adopt_orphans = _here.adopt_orphans
die_with_parent = _here.die_with_parent
without_network = _here.without_network
connection_owner = _here.connection_owner
is_alive = _here.is_alive
path_of_descriptor = _here.path_of_descriptor
wait_for_file_time = _here.wait_for_file_time
remove_tree = portable.remove_tree

# Why retape cannot run here, if it cannot. Importing it has to work even so.
try:
    from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, flock

    _is_posix = hasattr(os, "fork") and sys.platform != "win32"
except ImportError:
    _is_posix = False
UNSUPPORTED = None if _is_posix else "this system is not supported: it needs fork and file locks. On Windows, use WSL."


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> None:
    """Lock an open file until it is closed. Without `wait`, a file that is locked already raises OSError."""
    flock(descriptor, (LOCK_SH if shared else LOCK_EX) | (0 if wait else LOCK_NB))
