"""The gateway on an EKS Auto Mode cluster of its own."""
