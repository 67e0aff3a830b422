# NVIDIA's ptxas, with which the tests assemble the cuda target's code.
channels: [conda-forge]
dependencies:
  - cuda-nvcc-tools=13.0
