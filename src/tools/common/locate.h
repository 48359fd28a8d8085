/* SPDX-License-Identifier: BSD-3-Clause */

/* Finds UCX and the module, and makes the environment that loads it or not. */

#ifndef TOOL_LOCATE_H
#define TOOL_LOCATE_H

#include "job.h"

#include <limits.h>

#define TOOL_MODULE_FILE "libuct_cudapool.so"

typedef struct {
    char path[PATH_MAX]; /* of libucp */
    char version[32];
    unsigned major;
    unsigned minor;
    char failure[TOOL_TEXT_SIZE];
} tool_ucx_t;

/* What a peer process runs on. */
typedef struct {
    tool_ucx_t ucx;
    char module_dir[PATH_MAX]; /* empty for stock UCX */
    bool as_is;                /* neither load the module nor keep it out */
    unsigned devices[2];       /* of the first process, and of the others */
    bool hide_gpus;            /* each process sees its own alone */
    bool one_cpu;              /* each process is bound, with its threads */
    bool untuned;              /* stock gets no setting that ours lacks */
    bool networked;            /* the other process may be on another machine */
    const char *setting;       /* NAME=VALUE for the processes, or NULL */
} tool_setup_t;

/*
 * `where` is a prefix, a library directory or libucp itself. If it is NULL,
 * tries the dynamic linker's search and then the configured prefix.
 */
bool tool_locate_ucx(const char *where, tool_ucx_t *ucx);

/* If `where` is NULL, looks around this program. `dir` has PATH_MAX bytes. */
bool tool_locate_module(const char *where, char *dir);

/* Whether this UCX scans UCX_PLUGIN_PATH; older ones need LD_PRELOAD. */
bool tool_ucx_scans_plugins(const tool_ucx_t *ucx);

/* Parses --devices: "A" or "A,B". */
void tool_setup_parse_devices(const char *text, tool_setup_t *setup);

/* Exits if options that were each valid make no sense together. */
void tool_setup_check(const tool_setup_t *setup);

/* Changes this process's environment; call it between fork and exec. */
void tool_setup_apply(const tool_setup_t *setup);

#endif
