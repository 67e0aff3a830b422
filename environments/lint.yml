# The tools of ./dev lint. clang-tidy takes the compiler's own headers from clang.
channels: [conda-forge]
dependencies:
  - clang=22.1.0
  - clang-tools=22.1.0
  - python=3.13
  - ruff=0.16.9
  - mypy=1.20.0
