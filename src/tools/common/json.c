/* SPDX-License-Identifier: BSD-3-Clause */

#include "json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static int depth;
static bool needs_comma;

/* The length of the well-formed UTF-8 sequence of several bytes here, or 0. */
static size_t utf8_length(const unsigned char *text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length                    = 0;
    uint32_t code;

    while ((length < 5) && (text[0] & (0x80U >> length))) {
        ++length;
    }

    if ((length < 2) || (length > 4)) {
        return 0;
    }

    code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; ++i) {
        if ((text[i] & 0xc0U) != 0x80U) {
            return 0;
        }

        code = (code << 6) | (text[i] & 0x3fU);
    }

    if ((code < smallest[length]) || (code > 0x10ffff) ||
        ((code >= 0xd800) && (code <= 0xdfff))) {
        return 0;
    }

    return length;
}

static void put_string(const char *text)
{
    putchar('"');
    for (const unsigned char *c = (const unsigned char *)text; *c != 0; ++c) {
        size_t length = utf8_length(c);

        if (length > 0) {
            fwrite(c, 1, length, stdout);
            c += length - 1;
        } else if (*c >= 0x80) {
            fputs("\\ufffd", stdout);
        } else if ((*c < ' ') || (*c == '"') || (*c == '\\')) {
            printf("\\u%04x", *c);
        } else {
            putchar(*c);
        }
    }
    putchar('"');
}

static void put_key(const char *key)
{
    if (depth > 0) {
        printf("%s\n%*s", needs_comma ? "," : "", depth, "");
    }

    if (key != NULL) {
        put_string(key);
        fputs(": ", stdout);
    }

    needs_comma = true;
}

void tool_json_open(const char *key, char bracket)
{
    put_key(key);
    putchar(bracket);
    ++depth;
    needs_comma = false;
}

void tool_json_close(char bracket)
{
    --depth;
    if (needs_comma) {
        printf("\n%*s", depth, "");
    }

    printf("%c%s", bracket, (depth == 0) ? "\n" : "");
    needs_comma = true;
}

void tool_json_text(const char *key, const char *value)
{
    put_key(key);
    if ((value == NULL) || (value[0] == '\0')) {
        fputs("null", stdout);
    } else {
        put_string(value);
    }
}

void tool_json_number(const char *key, double value)
{
    put_key(key);
    if (isfinite(value)) {
        printf("%.6g", value);
    } else {
        fputs("null", stdout);
    }
}

void tool_json_integer(const char *key, uint64_t value)
{
    put_key(key);
    printf("%" PRIu64, value);
}

void tool_json_bool(const char *key, bool value)
{
    put_key(key);
    fputs(value ? "true" : "false", stdout);
}

void tool_json_result(const tool_result_t *result)
{
    char path[TOOL_TEXT_SIZE] = "";

    if ((result->status == TOOL_STATUS_OK) && (result->moved > 0)) {
        tool_result_path(result, path, sizeof(path));
    }

    tool_json_text("status", tool_status_name(result->status));
    tool_json_text("reason", result->reason);
    tool_json_text("path", path);
    tool_json_integer("moved_bytes", result->moved);
    tool_json_integer("verified_bytes", result->verified);
    tool_json_open("counters", '{');
    for (unsigned i = 0; i < result->counters.count; ++i) {
        tool_json_integer(result->counters.items[i].name,
                          result->counters.items[i].value);
    }
    tool_json_close('}');
}
