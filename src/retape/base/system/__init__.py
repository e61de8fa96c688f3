"""All that differs between operating systems. `linux` and `portable` offer the same functions.

This is loaded before every program, and by the supervisor inside a jail, so it imports little and no other package.
"""

import sys

from retape.base.system import portable

if sys.platform == "linux":
    from retape.base.system import linux as _here
else:
    _here = portable

thread_cpu_seconds = portable.thread_cpu_seconds
is_thread_runnable = _here.is_thread_runnable
children = _here.children
adopt_orphans = _here.adopt_orphans
die_with_parent = _here.die_with_parent
without_network = _here.without_network
connection_owner = _here.connection_owner
is_alive = _here.is_alive
