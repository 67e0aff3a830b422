"""Tests of kernels/ and of examples/generate."""
