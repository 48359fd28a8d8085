/* SPDX-License-Identifier: BSD-3-Clause */

#include "ucp_table.h"

#include "peer.h"

#include <dlfcn.h>

#define FIND_FUNCTION(_name) tool_ucp._name = find_function(library, #_name);

tool_ucp_t tool_ucp;

static void *find_function(void *library, const char *name)
{
    void *function = dlsym(library, name);

    if (function == NULL) {
        tool_peer_fail("this UCX lacks %s", name);
    }

    return function;
}

void tool_ucp_open(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY);

    if (library == NULL) {
        tool_peer_fail("cannot load UCX: %s", dlerror());
    }

    TOOL_UCP_FUNCTIONS(FIND_FUNCTION)
}

void tool_ucp_check(const char *what, ucs_status_t status)
{
    if (status != UCS_OK) {
        tool_peer_fail("%s failed: %s", what,
                       tool_ucp.ucs_status_string(status));
    }
}
