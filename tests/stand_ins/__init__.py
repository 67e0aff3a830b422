"""Tests of the stand-ins for Triton. The files named with_* need PyTorch, and run under `python -m tilec`."""
