// Defines a table, writes blocks to it, and reads them back as deltas and through a view.
//
//     cc holdings.c $(pkg-config --cflags --libs deltabus) -o holdings && ./holdings desk

#include <deltabus.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    uint64_t account;
    int64_t quantity;
} holding;

static const deltabus_field holding_fields[] = {
    DELTABUS_FIELD(holding, account, U64, DELTABUS_KEY),
    DELTABUS_FIELD(holding, quantity, I64, 0),
};
static const deltabus_layout holding_layout = DELTABUS_LAYOUT(holding, holding_fields);

static void check(deltabus_status status) {
    if (status != DELTABUS_OK) {
        fprintf(stderr, "error: %s\n", deltabus_last_error());
        exit(1);
    }
}

static void write_holdings(const deltabus_bus *bus) {
    deltabus_writer *writer;
    const deltabus_table *holdings;
    check(deltabus_writer_open(bus, "risk", NULL, &writer));
    check(deltabus_writer_table(writer, "holdings", &holding_layout, NULL, &holdings));

    // A change by itself is a block of one.
    check(deltabus_upsert(writer, holdings, &(holding){7, 100}, sizeof(holding)));

    // Readers see both sides of this transfer, or neither.
    check(deltabus_begin(writer));
    check(deltabus_upsert(writer, holdings, &(holding){7, 60}, sizeof(holding)));
    check(deltabus_upsert(writer, holdings, &(holding){8, 40}, sizeof(holding)));
    check(deltabus_commit(writer));
    check(deltabus_writer_close(writer));
}

static void print_delta(void *out, const deltabus_delta *delta) {
    const holding *row = delta->new_row;
    if (row != NULL) {
        fprintf(out, "block %" PRIu64 ": account %" PRIu64 " has %" PRId64 "\n",
                delta->block->position.block, row->account, row->quantity);
    }
}

// This could run in any thread or process, also while the writer does.
static void read_holdings(const deltabus_bus *bus) {
    deltabus_reader *replica;
    const deltabus_table *holdings;
    deltabus_view *view;
    deltabus_reader_options options = {.start = DELTABUS_START_BEGINNING};
    check(deltabus_replica_open(bus, "risk", &options, &replica));
    check(deltabus_reader_table(replica, "holdings", &holding_layout, &holdings));
    check(deltabus_view_open(replica, holdings, &view));

    deltabus_handlers handlers = {.on_delta = print_delta, .context = stdout};
    for (size_t blocks = 1; blocks > 0;) {
        check(deltabus_reader_poll(replica, 0, &handlers, &blocks));
    }

    holding row = {.account = 7};
    bool found;
    check(deltabus_view_refresh(view, NULL));
    check(deltabus_rows_get(deltabus_view_rows(view, holdings), &row, sizeof row, &row, sizeof row, &found));
    printf("the view has %" PRId64 " for account 7\n", found ? row.quantity : 0);
    deltabus_view_close(view);
    check(deltabus_reader_close(replica));
}

int main(int count, char **arguments) {
    if (count != 2) {
        fprintf(stderr, "usage: holdings BUS\n");
        return 2;
    }
    deltabus_bus *bus;
    check(deltabus_bus_open(arguments[1], NULL, &bus));
    write_holdings(bus);
    read_holdings(bus);
    deltabus_bus_close(bus);
    return 0;
}
