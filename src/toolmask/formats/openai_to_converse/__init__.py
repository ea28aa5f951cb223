"""Lets an OpenAI client use a Converse model."""
