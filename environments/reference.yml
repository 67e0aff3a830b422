# PyTorch, for ./dev bench and ./dev test --long.
channels: [conda-forge]
dependencies:
  - python=3.13
  - pytorch-cpu=2.10.0
  - numpy=2.3
  - pytest=9.1
