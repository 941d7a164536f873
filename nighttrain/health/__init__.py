"""Whether each node and GPU is sound, and as fast as its peers."""
