"""Tries the GPU code on this machine, without Ray or Prefect: `python -m nighttrain.selftest`."""
