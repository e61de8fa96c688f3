"""Carries out the decisions of `core` on real threads and event loops."""
