# What examples/generate is compared with, in ./dev test --long and ./dev bench generate.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch-cpu=2.10.0
  - numpy=2.3
  - pytest=9.1
  - transformers=5.17.0
  - llama.cpp=8646=cpu*
  - gguf=0.17.1
