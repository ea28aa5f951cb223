"""The model services behind the gateway."""
