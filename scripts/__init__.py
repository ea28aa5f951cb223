"""Upkeep that a maintainer runs."""
