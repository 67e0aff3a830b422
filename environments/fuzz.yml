# The compiler of ./dev fuzz, with libFuzzer and the sanitizers' runtimes.
channels: [conda-forge]
dependencies:
  - clang=22.1.0
  - clangxx=22.1.0
  - compiler-rt=22.1.0
