"""What is trained. The loop, the checkpoints, their validation and the timing are the same for every workload."""
