/* SPDX-License-Identifier: BSD-3-Clause */

/* The run as JSON; docs/tools.md lists the fields. */

#include "tools/common/json.h"

#include "bench.h"
#include "config.h"

static void put_result(const char *key, const tool_result_t *result)
{
    if (result->status == TOOL_STATUS_NOT_RUN) {
        tool_json_text(key, NULL);
        return;
    }

    tool_json_open(key, '{');
    tool_json_result(result);
    tool_json_open("figures", '{');
    for (unsigned i = 0; i < result->figure_count; ++i) {
        const tool_figure_t *figure = &result->figures[i];

        tool_json_open(figure->name, '{');
        tool_json_text("unit", figure->unit);
        tool_json_number("median", figure->median);
        tool_json_number("min", figure->min);
        tool_json_number("max", figure->max);
        tool_json_integer("repeats", figure->repeats);
        tool_json_bool("estimated", figure->estimated);
        tool_json_close('}');
    }
    tool_json_close('}');
    tool_json_close('}');
}

void bench_json_begin(const bench_t *bench)
{
    tool_json_open(NULL, '{');
    tool_json_text("version", PACKAGE_VERSION);
    tool_json_open("command", '[');
    for (int i = 0; i < bench->argc; ++i) {
        tool_json_text(NULL, bench->argv[i]);
    }
    tool_json_close(']');

    tool_json_text("card", bench_card(bench));
    tool_json_open("devices", '[');
    tool_json_integer(NULL, bench->setups[BENCH_OURS].devices[0]);
    tool_json_integer(NULL, bench->setups[BENCH_OURS].devices[1]);
    tool_json_close(']');
    tool_json_bool("hidden_gpus", bench->setups[BENCH_OURS].hide_gpus);
    tool_json_bool("mps", bench->machine.mps);
    tool_json_bool("one_cpu", bench->setups[BENCH_OURS].one_cpu);
    tool_json_text("driver", bench->machine.driver);
    tool_json_text("cuda", bench->machine.cuda);
    tool_json_text("ucx", bench->setups[BENCH_OURS].ucx.version);
    tool_json_text("stock_ucx", bench->setups[BENCH_STOCK].ucx.version);
    tool_json_text("module", bench->setups[BENCH_OURS].module_dir);
    tool_json_text("stock_module", bench->setups[BENCH_STOCK].module_dir);
    tool_json_bool("simulated", bench->machine.simulated);
    tool_json_bool("timed", !bench->verify_only);
    tool_json_open("cells", '[');
}

void bench_json_cell(const bench_cell_t *cell)
{
    const bench_row_t *row = cell->row;

    tool_json_open(NULL, '{');
    tool_json_text("row", row->name);
    tool_json_text("group", row->group);
    tool_json_text("title", row->title);
    tool_json_text("kind", tool_kind_name(cell->kind));
    tool_json_integer("size", row->job.shape.size);
    tool_json_integer("blocks", row->job.shape.blocks);
    tool_json_integer("regions", row->job.shape.regions);
    tool_json_integer("processes", row->processes);
    for (bench_side_t side = 0; side < BENCH_SIDES; ++side) {
        put_result(bench_side_names[side], &cell->sides[side]);
    }
    put_result("limit", &cell->limit);
    tool_json_close('}');
    fflush(stdout);
}

void bench_json_end(bool complete)
{
    tool_json_close(']');
    tool_json_bool("complete", complete);
    tool_json_close('}');
    fflush(stdout);
}
