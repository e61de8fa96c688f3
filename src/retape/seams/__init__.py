"""Seams: the patches that turn libraries' calls into effects, readings and turns. They use the engine's port.

Importing them patches nothing. The first run installs every seam, once and for good. After that, a patched call looks
up the calling lane: outside a run, and inside an effect, there is none, and the call goes straight through.
"""
