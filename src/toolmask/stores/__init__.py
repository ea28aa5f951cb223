"""Where the steps of a session are kept."""
