"""The local provider: any cluster file as a small, real, multi-node Ray cluster on this machine."""
