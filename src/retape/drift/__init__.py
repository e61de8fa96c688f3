"""Drift: send a transcript's user turns through two real runtimes, and name the first turn where they part."""

from retape.drift.harness import compare_runtimes
from retape.drift.summary import Summary

__all__ = ["Summary", "compare_runtimes"]
