"""Seams: the patches that turn libraries' calls into effects, readings and turns.

Importing patches nothing. The first run installs every seam, once and for good, and each call then goes by the
context that it is made in: outside a run, and inside an effect, it goes straight through.
"""
