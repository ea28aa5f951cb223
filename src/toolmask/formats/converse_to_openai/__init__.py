"""Lets a Converse client use an OpenAI-compatible model."""
