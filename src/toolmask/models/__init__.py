"""What is known of each model: its name, quirks and prices."""
