"""The ways to show a model some tools now, and more when it asks. Each is one module."""
