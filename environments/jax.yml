# JAX, whose arrays ./dev test --long passes to launchers.
channels: [conda-forge]
dependencies:
  - python=3.12
  - jax=0.10
  - jaxlib=0.10.*=cpu*
  - pytest=9.1
