/* SPDX-License-Identifier: BSD-3-Clause */

/* The table for people, printed a cell at a time. */

#include "bench.h"
#include "tools/common/text.h"

#include <math.h>
#include <string.h>

#define TIMED_FORMAT  "%-16s %-12s %-17s %10s %6s %10s %6s %9s %8s %8s  %s\n"
#define VERIFY_FORMAT "%-16s %-12s %-8s %-8s %s\n"

typedef struct {
    char text[24];
} field_t;

static const tool_figure_t *figure_at(const tool_result_t *result,
                                      unsigned index)
{
    return (index < result->figure_count) ? &result->figures[index] : NULL;
}

/* At least three significant digits. */
static int decimals(double value)
{
    double size = fabs(value);
    int count   = 0;

    while ((size > 0) && (size < 100) && (count < 6)) {
        size *= 10;
        ++count;
    }

    return count;
}

static field_t value_field(const tool_result_t *result, unsigned index)
{
    const tool_figure_t *figure = figure_at(result, index);
    field_t field               = {"-"};

    if (figure != NULL) {
        TOOL_FORMAT(field.text, "%s%.*f", figure->estimated ? "~" : "",
                    (figure->unit[0] == '\0') ? 0 : decimals(figure->median),
                    figure->median);
    } else if (result->status != TOOL_STATUS_OK) {
        TOOL_FORMAT(field.text, "%s", tool_status_name(result->status));
    }

    return field;
}

static field_t spread_field(const tool_figure_t *figure)
{
    field_t field = {""};

    if ((figure != NULL) && (figure->repeats > 1) && (figure->median > 0)) {
        TOOL_FORMAT(field.text, "%.0f%%",
                    100 * (figure->max - figure->min) / figure->median);
    }

    return field;
}

/* How many times faster `ours` is, or 0 if that means nothing. */
static double speed_ratio(const tool_figure_t *ours, const tool_figure_t *other)
{
    if ((ours == NULL) || (other == NULL) || (ours->median <= 0) ||
        (other->median <= 0)) {
        return 0;
    }

    if (strcmp(ours->unit, "GB/s") == 0) {
        return ours->median / other->median;
    }

    return tool_list_has("ns,us,ms", ",", ours->unit) ?
                   (other->median / ours->median) :
                   0;
}

static void print_figure(FILE *out, const bench_cell_t *cell, unsigned index,
                         const char *path)
{
    const tool_figure_t *ours  = figure_at(&cell->sides[BENCH_OURS], index);
    const tool_figure_t *stock = figure_at(&cell->sides[BENCH_STOCK], index);
    const tool_figure_t *named = (ours != NULL) ? ours : stock;
    double gain                = speed_ratio(ours, stock);
    double share  = speed_ratio(ours, figure_at(&cell->limit, index));
    field_t label = {""}, versus = {"-"}, of_limit = {"-"};

    if (named != NULL) {
        TOOL_FORMAT(label.text, "%s %s", named->name, named->unit);
    }

    if (gain > 0) {
        TOOL_FORMAT(versus.text, "%.*fx", decimals(gain), gain);
    } else if ((ours != NULL) && (stock != NULL)) {
        TOOL_FORMAT(versus.text, "%+.2f", ours->median - stock->median);
    }

    if (share > 0) {
        TOOL_FORMAT(of_limit.text, "%.1f%%", 100 * share);
    }

    fprintf(out, TIMED_FORMAT, cell->row->name, tool_kind_name(cell->kind),
            label.text, value_field(&cell->sides[BENCH_OURS], index).text,
            spread_field(ours).text,
            value_field(&cell->sides[BENCH_STOCK], index).text,
            spread_field(stock).text, value_field(&cell->limit, index).text,
            versus.text, of_limit.text, path);
}

static void print_reason(FILE *out, const char *side,
                         const tool_result_t *result)
{
    if (result->reason[0] != '\0') {
        fprintf(out, "  %s %s: %s\n", side, tool_status_name(result->status),
                result->reason);
    }
}

void bench_table_begin(const bench_t *bench)
{
    const tool_machine_t *machine = &bench->machine;
    const unsigned *devices       = bench->setups[BENCH_OURS].devices;
    FILE *out                     = bench->table;

    fprintf(out, "%s (%s%s%s%s), ", bench_card(bench),
            (devices[0] == devices[1]) ? "all processes on one GPU" :
                                         "processes on two GPUs",
            bench->setups[BENCH_OURS].hide_gpus ?
                    ", each hidden from the other" :
                    "",
            machine->mps ? ", under MPS" : "",
            bench->setups[BENCH_OURS].one_cpu ? ", one CPU each" : "");
    if (machine->driver[0] != '\0') {
        fprintf(out, "driver %s, ", machine->driver);
    }

    fprintf(out, "CUDA %s\n", machine->cuda);
    for (bench_side_t side = 0; side < BENCH_SIDES; ++side) {
        const tool_setup_t *setup = &bench->setups[side];

        if (bench->sides[side]) {
            fprintf(out, "%s: UCX %s (%s) %s%s\n", bench_side_names[side],
                    setup->ucx.version, setup->ucx.path,
                    (setup->module_dir[0] == '\0') ? "without cuda_pool" :
                                                     "with cuda_pool from ",
                    setup->module_dir);
        }
    }

    if (machine->simulated) {
        fputs("The CUDA driver is simulated: data is verified, and nothing is "
              "timed.\n",
              out);
    }

    fputc('\n', out);
    if (bench->verify_only) {
        fprintf(out, VERIFY_FORMAT, "row", "memory", "ours", "stock", "path");
    } else {
        fprintf(out, TIMED_FORMAT, "row", "memory", "figure", "ours", "spread",
                "stock", "spread", "limit", "vs stock", "of limit", "path");
    }

    fflush(out);
}

void bench_table_cell(const bench_t *bench, const bench_cell_t *cell)
{
    const tool_result_t *ours  = &cell->sides[BENCH_OURS];
    const tool_result_t *stock = &cell->sides[BENCH_STOCK];
    char path[TOOL_TEXT_SIZE]  = "-";
    unsigned index             = 0;

    if (ours->status == TOOL_STATUS_OK) {
        tool_result_path(ours, path, sizeof(path));
    }

    if (bench->verify_only) {
        fprintf(bench->table, VERIFY_FORMAT, cell->row->name,
                tool_kind_name(cell->kind), tool_status_name(ours->status),
                tool_status_name(stock->status), path);
    } else {
        do {
            print_figure(bench->table, cell, index++, path);
        } while ((index < ours->figure_count) || (index < stock->figure_count));
    }

    print_reason(bench->table, "ours", ours);
    print_reason(bench->table, "stock", stock);
    print_reason(bench->table, "limit", &cell->limit);
    fflush(bench->table);
}

void bench_table_end(const bench_t *bench)
{
    fputs("\npath: what carried our data. kernel and copy are cuda_pool in the "
          "process that\nasked, relay* is cuda_pool in the memory's owner, and "
          "ucx is UCX's own paths.\n",
          bench->table);
    if (!bench->verify_only) {
        fputs("Figures are medians, spread is (max - min) / median, and ~ "
              "marks an estimate\nfrom part of the work. Above 1x, ours is "
              "faster.\n",
              bench->table);
    }
}
