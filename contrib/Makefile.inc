# SPDX-License-Identifier: BSD-3-Clause

EXTRA_DIST += \
    contrib/check \
    contrib/lib.sh \
    contrib/setup \
    contrib/simulate
