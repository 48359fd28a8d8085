# SPDX-License-Identifier: BSD-3-Clause
# Finds UCX's public headers. Only the tests link its libraries.
AC_DEFUN([CUDA_POOL_CHECK_UCX], [
AC_ARG_WITH([ucx],
    [AS_HELP_STRING([--with-ucx=DIR],
        [prefix of UCX 1.18 or later (default: /usr)])],
    [], [with_ucx=yes])
AS_IF([test "x$with_ucx" = xyes], [with_ucx=/usr])

AS_IF([test "x$with_cuda" != xno], [
    AS_IF([test "x$with_ucx" != x/usr], [
        UCX_CPPFLAGS="-isystem $with_ucx/include"
        UCX_LDFLAGS="-L$with_ucx/lib -Wl,-rpath,$with_ucx/lib"])

    saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $UCX_CPPFLAGS"
    AC_CHECK_HEADER([uct/api/uct.h], [],
        [AC_MSG_ERROR([uct/api/uct.h is not under $with_ucx; pass --with-ucx=DIR])])
    AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
        #include <ucp/api/ucp_version.h>
        #if UCP_API_VERSION < UCP_VERSION(1, 18)
        #error too old
        #endif]])], [],
        [AC_MSG_ERROR([the UCX under $with_ucx is older than 1.18; pass --with-ucx=DIR])])
    CPPFLAGS=$saved_CPPFLAGS
])

AC_SUBST([UCX_PREFIX], [$with_ucx])
AC_SUBST([UCX_CPPFLAGS])
AC_SUBST([UCX_LDFLAGS])
])
