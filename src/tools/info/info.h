/* SPDX-License-Identifier: BSD-3-Clause */

/* What ucx_cuda_pool_info has learned. */

#ifndef INFO_H
#define INFO_H

#include "tools/common/locate.h"
#include "tools/common/machine.h"

#define INFO_MAX_FINDINGS 40
#define INFO_OPERATIONS   4
#define INFO_MAX_TESTS    (TOOL_KIND_LAST * INFO_OPERATIONS)

typedef struct {
    char subject[48]; /* a variable's name, or a part of the system */
    char problem[2 * TOOL_TEXT_SIZE];
    char fix[PATH_MAX + TOOL_TEXT_SIZE];
} info_finding_t;

typedef struct {
    tool_kind_t kind;
    const char *operation;
    tool_result_t result;
    bool passed;
} info_test_t;

typedef struct {
    tool_setup_t setup;
    tool_machine_t machine; /* with the module loaded by this tool */
    tool_result_t survey;
    bool loaded_by_environment;
    char imex_channels[TOOL_TEXT_SIZE]; /* those that this user can open */
    info_finding_t findings[INFO_MAX_FINDINGS];
    unsigned finding_count;
    bool tested;
    bool passed;
    char test_failure[TOOL_TEXT_SIZE]; /* why the tests could not all run */
    info_test_t tests[INFO_MAX_TESTS];
    unsigned test_count;
} info_t;

/* Lists what gets in the way of fast transfers. */
void info_find_obstacles(info_t *info);

/* Whether the module offers get, by its default or the user's setting. */
bool info_offers_get(const info_t *info);

void info_run_tests(info_t *info, double timeout);

void info_print_text(const info_t *info);

void info_print_json(const info_t *info);

#endif
