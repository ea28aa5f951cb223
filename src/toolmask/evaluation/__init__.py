"""Replays logs through a selector, and reports on it."""
