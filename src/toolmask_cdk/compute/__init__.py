"""The forms that the one gateway runs in: a function, Fargate tasks or Kubernetes pods."""
