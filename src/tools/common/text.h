/* SPDX-License-Identifier: BSD-3-Clause */

/* Strings, lists in strings, and command-line values. */

#ifndef TOOL_TEXT_H
#define TOOL_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* The exit status for bad usage, and for a tool that could not start. */
#define TOOL_EXIT_USAGE 2

#define TOOL_PRINTF(_format) \
    __attribute__((format(printf, _format, (_format) + 1)))

#define TOOL_FORMAT(_array, ...) \
    tool_text_format(_array, sizeof(_array), __VA_ARGS__)

/* Prints the message and exits with TOOL_EXIT_USAGE. */
_Noreturn void tool_exit(const char *format, ...) TOOL_PRINTF(1);

/* Zeroed memory; exits if there is none. */
void *tool_alloc(size_t count, size_t size);

/* Truncates what does not fit. */
void tool_text_format(char *text, size_t size, const char *format, ...)
        TOOL_PRINTF(3);

bool tool_text_starts(const char *text, const char *prefix);

/* As UCX reads a switch. NULL is neither. */
bool tool_text_is_on(const char *text);
bool tool_text_is_off(const char *text);

/* Exits unless `text` is a number from `min` to `max`. */
double tool_parse_number(const char *flag, const char *text, double min,
                         double max);

unsigned tool_parse_integer(const char *flag, const char *text, unsigned min,
                            unsigned max);

/* Ignores case. */
bool tool_list_has(const char *list, const char *separators, const char *item);

void tool_list_append(char *list, size_t size, const char *separator,
                      const char *item);

double tool_now(void);

#endif
