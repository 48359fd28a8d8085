/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Writes one JSON document to standard output. `key` is NULL in an array and
 * at the top.
 */

#ifndef TOOL_JSON_H
#define TOOL_JSON_H

#include "job.h"

/* `bracket` is '{' or '['. */
void tool_json_open(const char *key, char bracket);

/* `bracket` is '}' or ']'. */
void tool_json_close(char bracket);

/* NULL and "" become null; bytes that are not UTF-8 become U+FFFD. */
void tool_json_text(const char *key, const char *value);

void tool_json_number(const char *key, double value);

void tool_json_integer(const char *key, uint64_t value);

void tool_json_bool(const char *key, bool value);

/* A result's members, but for its figures. */
void tool_json_result(const tool_result_t *result);

#endif
