"""Threads, locks, thread pools and asyncio."""
