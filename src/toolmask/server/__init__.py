"""The ASGI app that serves every tier."""
