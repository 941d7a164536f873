"""The aws provider: a cluster of EC2 instances, launched by Ray's own launcher and torn down by tag."""
