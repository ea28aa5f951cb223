"""Mask policies: which list the model gets. No clock, no chance and no I/O."""
