# SPDX-License-Identifier: BSD-3-Clause
AC_INIT([cuda_pool], [0.1.0], [], [ucx-cuda-pool])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])

AC_ARG_ENABLE([werror],
    [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
WARNINGS="-Wall -Wextra -Wshadow -Wformat=2 -Wno-unused-parameter"
AS_IF([test "x$enable_werror" = xyes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

CUDA_POOL_CHECK_CUDA
CUDA_POOL_CHECK_UCX
CUDA_POOL_CHECK_GTEST

AC_CONFIG_FILES([Makefile ucx-cuda-util.pc:src/utils/cuda/ucx-cuda-util.pc.in])
AC_OUTPUT
