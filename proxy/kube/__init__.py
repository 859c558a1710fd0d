"""The vocabulary of the Kubernetes API. No I/O."""
