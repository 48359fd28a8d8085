/* SPDX-License-Identifier: BSD-3-Clause */

#include "text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void tool_exit(const char *format, ...)
{
    va_list args;

    fprintf(stderr, "%s: ", program_invocation_short_name);
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    exit(TOOL_EXIT_USAGE);
}

void *tool_alloc(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (memory == NULL) {
        tool_exit("out of host memory");
    }

    return memory;
}

void tool_text_format(char *text, size_t size, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
}

bool tool_text_starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool tool_text_is_on(const char *text)
{
    return (text != NULL) && tool_list_has("on,y,yes,1", ",", text);
}

bool tool_text_is_off(const char *text)
{
    return (text != NULL) && tool_list_has("off,n,no,0", ",", text);
}

double tool_parse_number(const char *flag, const char *text, double min,
                         double max)
{
    char *end;
    double value = strtod(text, &end);

    if ((end == text) || (*end != '\0') ||
        !((value >= min) && (value <= max))) {
        tool_exit("%s takes a number from %g to %g, not '%s'", flag, min, max,
                  text);
    }

    return value;
}

unsigned tool_parse_integer(const char *flag, const char *text, unsigned min,
                            unsigned max)
{
    char *end;
    long value = strtol(text, &end, 10);

    if ((end == text) || (*end != '\0') || (value < min) || (value > max)) {
        tool_exit("%s takes a whole number from %u to %u, not '%s'", flag, min,
                  max, text);
    }

    return (unsigned)value;
}

bool tool_list_has(const char *list, const char *separators, const char *item)
{
    while (*list != '\0') {
        size_t length = strcspn(list, separators);

        if ((length == strlen(item)) &&
            (strncasecmp(list, item, length) == 0)) {
            return true;
        }

        list += length;
        list += strspn(list, separators);
    }

    return false;
}

void tool_list_append(char *list, size_t size, const char *separator,
                      const char *item)
{
    size_t length = strlen(list);

    tool_text_format(list + length, size - length, "%s%s",
                     (length > 0) ? separator : "", item);
}

double tool_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}
