"""Plain types and protocols that every other layer shares."""
