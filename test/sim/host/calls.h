/* SPDX-License-Identifier: BSD-3-Clause */

/* Counts calls by function and calling library, and injects failures. */

#ifndef CUDA_SIM_CALLS_H
#define CUDA_SIM_CALLS_H

#include "../sim.h"

#include <string>

namespace sim {

/* The file name of the library or program that holds `address`. */
const char *library_at(const void *address);

/* The same for the nearest caller outside the simulator and UCM's hooks. */
const char *library_behind_hooks();

bool library_matches(const char *library, const std::string &pattern);

/* "cuMemAlloc" for "cuMemAlloc_v2". */
std::string plain_name(const std::string &function);

/*
 * Counts a call, and returns the error to give instead of making it, or 0.
 * Both strings must stay where they are for good.
 */
int calls_intercept(const char *function, const char *library);

void calls_read_environment();
void calls_reset_after_fork();

/* See cuda_sim_t. */
void calls_fail(const char *function, const char *library, uint64_t nth,
                cuda_sim_repeat_t repeat, int error);
void calls_clear_failures();
uint64_t calls_failures_injected();
const char *calls_last_failure();
void calls_watch(const char *library);
uint64_t calls_count(const char *function, const char *library);
void calls_reset();

/* Sends the system calls of a loaded library through calls_intercept(). */
void system_calls_redirect(const std::string &pattern);
bool is_system_call(const std::string &function);

} // namespace sim

#endif
