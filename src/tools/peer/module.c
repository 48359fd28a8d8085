/* SPDX-License-Identifier: BSD-3-Clause */

#include "module.h"

#include "cuda_pool/api.h"
#include "tools/common/locate.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

typedef __typeof__(&uct_cuda_pool_counters_visit) visit_t;

typedef struct {
    const tool_counters_t *since;
    tool_counters_t *counters;
} tally_t;

static int match_module(struct dl_phdr_info *info, size_t size, void *arg)
{
    if (strstr(info->dlpi_name, TOOL_MODULE_FILE) == NULL) {
        return 0;
    }

    *(const char **)arg = info->dlpi_name;
    return 1;
}

static visit_t find_visit(void)
{
    const char *path = NULL;
    void *module;
    visit_t visit;

    dl_iterate_phdr(match_module, &path);
    module = (path == NULL) ? NULL : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (module == NULL) {
        return NULL;
    }

    visit = dlsym(module, "uct_cuda_pool_counters_visit");
    dlclose(module);
    return visit;
}

bool tool_module_is_loaded(void)
{
    return find_visit() != NULL;
}

static void add_counter(const char *name, uint64_t value, void *arg)
{
    const tally_t *tally = arg;

    for (unsigned i = 0; (tally->since != NULL) && (i < tally->since->count);
         ++i) {
        if (strcmp(tally->since->items[i].name, name) == 0) {
            value -= tally->since->items[i].value;
        }
    }

    tool_counters_add(tally->counters, name, value);
}

void tool_module_count(const tool_counters_t *since, tool_counters_t *counters)
{
    tally_t tally = {since, counters};
    visit_t visit = find_visit();

    counters->count = 0;
    if (visit != NULL) {
        visit(add_counter, &tally);
    }
}
