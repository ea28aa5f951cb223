"""Reads conversations from logs as users have them."""
