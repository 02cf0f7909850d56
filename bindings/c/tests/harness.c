#include "harness.h"

#include <stdio.h>
#include <stdlib.h>

static const deltabus_field holding_fields[] = {
    DELTABUS_FIELD(holding, account, U64, DELTABUS_KEY),
    DELTABUS_FIELD(holding, quantity, I64, 0),
};
const deltabus_layout holding_layout = DELTABUS_LAYOUT(holding, holding_fields);
deltabus_bus *bus;
deltabus_writer *writer;

static struct {
    const char *name;
    void (*test)(void);
} tests[64];
static size_t test_count;

void enlist(const char *name, void (*test)(void)) {
    tests[test_count].name = name;
    tests[test_count++].test = test;
}

void expect(bool holds, const char *what, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: failed: %s\nthe last error: %s\n", file, line, what, deltabus_last_error());
        deltabus_writer_close(writer);
        exit(1);
    }
}

const deltabus_table *declare(const char *name, const deltabus_layout *layout) {
    const deltabus_table *table;
    OK(deltabus_writer_table(writer, name, layout, NULL, &table));
    return table;
}

deltabus_reader *replica_of(const char *name, const deltabus_layout *layout, const deltabus_table **table) {
    deltabus_reader *replica;
    OK(deltabus_replica_open(bus, "p", NULL, &replica));
    OK(deltabus_reader_table(replica, name, layout, table));
    OK(deltabus_reader_poll(replica, SIZE_MAX, NULL, NULL));
    return replica;
}

size_t count_of(deltabus_rows rows) {
    size_t count;
    OK(deltabus_rows_count(rows, &count));
    return count;
}

int64_t quantity_of(deltabus_rows rows, uint64_t account) {
    holding row = {.account = account};
    bool found;
    OK(deltabus_rows_get(rows, &row, sizeof row, &row, sizeof row, &found));
    return found ? row.quantity : -1;
}

deltabus_decimal decimal(const char *text) {
    deltabus_decimal number;
    OK(deltabus_decimal_parse(text, &number));
    return number;
}

int main(void) {
    EXPECT(test_count > 0);
    for (size_t i = 0; i < test_count; i++) {
        OK(deltabus_bus_open(tests[i].name, NULL, &bus));
        OK(deltabus_writer_open(bus, "p", NULL, &writer));
        tests[i].test();
        deltabus_status closed = deltabus_writer_close(writer);
        writer = NULL;
        OK(closed);
        deltabus_bus_close(bus);
        printf("test %s ... ok\n", tests[i].name);
    }
    return 0;
}
