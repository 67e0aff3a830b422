# A cross compiler for libtile and an emulator, which test the code for 64-bit Arm.
channels: [conda-forge]
dependencies:
  - gcc_impl_linux-aarch64=15.2.0
  - qemu-execve-aarch64=10.2.2
