"""The way of a request: select, mask, call the model, remember the step."""
