# For the test of tuning on a cluster, in `./dev test --long`.
channels: [conda-forge]
dependencies:
  - python=3.12
  - distributed=2026.8
  - numpy=2.5
  - pytest=9.1
