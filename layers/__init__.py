"""Builds what Lambda runs, without Docker."""
