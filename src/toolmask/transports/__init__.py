"""How bytes reach a model service, and how a stream is framed."""
