/* SPDX-License-Identifier: BSD-3-Clause */

/* Preloaded, this makes UCX claim a version that the module cannot know. */

#include <ucp/api/ucp.h>

void ucp_get_version(unsigned *major_version, unsigned *minor_version,
                     unsigned *release_number)
{
    *major_version  = 1;
    *minor_version  = 99;
    *release_number = 0;
}
