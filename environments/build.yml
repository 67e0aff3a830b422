# What builds tilec and runs it. Every ./dev command uses this environment.
channels: [conda-forge]
dependencies:
  - c-compiler=2.0.0
  - cxx-compiler=2.0.0
  - gcc=15.3.0
  - cmake=4.4
  - ninja=1.13
  - pkg-config=0.29.2
  - llvmdev=22.1.0
  - zlib=1.3
  - zstd=1.5
  - libxml2-devel=2.15
  - spirv-tools=2026.2
  - spirv-headers=1.4.350.0
  - libvulkan-headers=1.4.341.0
  - libvulkan-loader=1.4.341.0
  - level-zero=1.33.1
  - ocl-icd=2.3
  - opencl-headers=2025.06.13
  - dlpack=1.3
  - jansson=2.15
  - yaml=0.2.5
  - xxhash=0.8.3
  - cmocka=2.0.1
  - python=3.12 # the oldest that the binding supports; later headers would drop what it needs
  - pip=26.2
  - numpy=2.5
  - pytest=9.1
