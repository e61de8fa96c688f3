"""Records HTTP/1.1 and WebSockets that a program speaks over its own connections, for clients that have no seam.

While recording, a connection is really made, but what the program writes and reads goes through `Connection`, in plain
text. On replay none is made, until a fork needs it. A connection that carries another protocol is a hazard, and a
replay refuses it when the program connects.
"""
