# SPDX-License-Identifier: BSD-3-Clause

EXTRA_DIST += \
    contrib/check \
    contrib/lib.sh \
    contrib/setup \
    contrib/simulate

EXTRA_DIST += \
    examples/allocators/__init__.py \
    examples/allocators/cuda_core.py \
    examples/allocators/cupy_async.py \
    examples/allocators/driver.py \
    examples/allocators/pytorch.py \
    examples/common.py \
    examples/mpi_arrays.py \
    examples/mpi_send.c \
    examples/nixl_kv_cache.py
