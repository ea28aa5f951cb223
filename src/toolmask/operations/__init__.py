"""What an operator does to a deployment: keys, costs and checks."""
