# SPDX-License-Identifier: BSD-3-Clause
# Finds googletest, which only `make check` needs.
AC_DEFUN([CUDA_POOL_CHECK_GTEST], [
AC_LANG_PUSH([C++])
AC_CHECK_HEADER([gtest/gtest.h], [have_gtest=yes],
    [AC_MSG_WARN([googletest is missing; `make check` needs it])])
AC_LANG_POP([C++])
AM_CONDITIONAL([HAVE_GTEST], [test "x$have_gtest" = xyes])
])
