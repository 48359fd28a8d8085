/* SPDX-License-Identifier: BSD-3-Clause */

/* The cuda_pool module, as loaded in this process. */

#ifndef TOOL_MODULE_H
#define TOOL_MODULE_H

#include "tools/common/job.h"

bool tool_module_is_loaded(void);

/* The module's counters, less those in `since` if that is not NULL. */
void tool_module_count(const tool_counters_t *since, tool_counters_t *counters);

#endif
