# SPDX-License-Identifier: BSD-3-Clause
package:
  name: ucx-cuda-pool
  version: 0.1.0

source:
  path: ../../..

build:
  number: 0
  skip: not linux
  script:
    - ./autogen.sh
    - ./configure --prefix="$PREFIX" --with-ucx="$PREFIX" --with-cuda="$BUILD_PREFIX"
    - make -j "$CPU_COUNT" install
    - find "$PREFIX/lib" -name '*cuda*.la' -delete

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - autoconf
    - automake
    - libtool
    - make
    - cuda-nvcc-impl
    # Its kernel runs on Volta, and on the drivers of CUDA 12 and 13.
    - cuda-version 12.9.*
  host:
    - ucx >=1.18
  # Only the headers are used: the module binds to the UCX that loads it.
  ignore_run_exports:
    from_package: [ucx, cuda-nvcc-impl]

tests:
  - script:
      - ucx_cuda_pool_run true
      - ucx_cuda_pool_info --help

about:
  license: BSD-3-Clause
  license_file: LICENSE
  summary: UCX transport for CUDA pool, VMM and plain device memory
