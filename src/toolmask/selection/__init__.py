"""Ranking and the shortlist. Knows no wire format."""
