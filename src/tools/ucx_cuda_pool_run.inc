# SPDX-License-Identifier: BSD-3-Clause

bin_PROGRAMS               += ucx_cuda_pool_run
dist_man1_MANS              = src/tools/ucx_cuda_pool_run.1
ucx_cuda_pool_run_SOURCES   = src/tools/ucx_cuda_pool_run.c
ucx_cuda_pool_run_CPPFLAGS  = $(AM_CPPFLAGS) -DRUN_MODULE_DIR_FROM_BINDIR=\"$$( \
    realpath -ms --relative-to='$(bindir)' '$(libdir)/ucx-cuda-pool')\"
