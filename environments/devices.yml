# Software devices: Vulkan's, and the OpenCL runtime behind the Level Zero test driver.
# They have an environment of their own because lavapipe needs another LLVM than tilec does.
channels: [conda-forge]
dependencies:
  - mesa-lavapipe=26.2.3
  - vulkan-validation-layers=1.4.341
  - intel-opencl-rt=2026.2.0
  - spirv-tools=2026.2 # as in build.yml: tilec and lavapipe share one copy in a process
