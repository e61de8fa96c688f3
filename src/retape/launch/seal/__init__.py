"""The seal: the kernel refuses each connection and datagram of a replayed command that was not allowed.

`rules` decides, `keeper` starts the command and answers the kernel, and `refusals` carries what was refused to the
program's process. The seal guards against accidents. It is no jail for hostile code.
"""
