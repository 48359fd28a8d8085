# SPDX-License-Identifier: BSD-3-Clause

# Linked into the module, the tools and the installed library alike.
noinst_LTLIBRARIES      += libcuda_util.la
libcuda_util_la_LIBADD   = -ldl
libcuda_util_la_SOURCES  = \
    src/utils/cuda/driver.c \
    src/utils/cuda/driver.h
