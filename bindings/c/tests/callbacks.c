// Callbacks that call back in. Each call works, or is refused and changes nothing.

#include <stdlib.h>

#include "harness.h"

#define REFUSED(call) FAILS(call, OUT_OF_TURN, "from a callback of the same handle")

typedef struct {
    deltabus_reader *reader;
    const deltabus_table *table;
    deltabus_handlers *handlers;
    size_t count;
    int calls;
} polled;

// Makes every call that would change or free the reader. The inner poll shares the outer's `count`.
static void try_to_change(polled *own) {
    const deltabus_table *table;
    deltabus_writer_state state;
    deltabus_view *view;
    deltabus_quotes *quotes;
    REFUSED(deltabus_reader_close(own->reader));
    REFUSED(deltabus_reader_poll(own->reader, 0, NULL, &own->count));
    REFUSED(deltabus_reader_table(own->reader, "t", &holding_layout, &table));
    REFUSED(deltabus_reader_event_stream(own->reader, "t", &holding_layout, &table));
    REFUSED(deltabus_reader_position(own->reader, NULL, NULL));
    REFUSED(deltabus_reader_store_position(own->reader));
    REFUSED(deltabus_reader_writer_state(own->reader, &state));
    REFUSED(deltabus_view_open(own->reader, own->table, &view));
    REFUSED(deltabus_quotes_open(own->reader, own->table, 1, &quotes));
    EXPECT(own->count == 0);
    own->calls++;
}

static void change_at_block(void *context, const deltabus_block *block) {
    (void)block;
    try_to_change(context);
}

static void read_replica(void *context, const deltabus_delta *delta) {
    polled *own = context;
    try_to_change(own);
    const holding *row = delta->new_row;
    EXPECT(quantity_of(deltabus_replica_rows(own->reader, delta->table), 1) == row->quantity);
}

static void read_reader(void *context, const deltabus_delta *delta) {
    polled *own = context;
    size_t rows;
    try_to_change(own);
    REFUSED(deltabus_rows_count(deltabus_replica_rows(own->reader, delta->table), &rows));
}

// Gives a reader of "t" two blocks to poll, and then closes it.
static void poll_two_blocks(polled *own, const deltabus_table *written) {
    OK(deltabus_upsert(writer, written, ROW(holding, 1, 10)));
    OK(deltabus_upsert(writer, written, ROW(holding, 1, 11)));
    OK(deltabus_reader_poll(own->reader, 0, own->handlers, &own->count));
    EXPECT(own->count == 2);
    OK(deltabus_reader_close(own->reader));
}

TEST(a_callback_may_read_its_replica_and_neither_change_nor_close_it) {
    const deltabus_table *table = declare("t", &holding_layout);
    polled own = {.handlers = &(deltabus_handlers){read_replica, change_at_block, &own}};
    own.reader = replica_of("t", &holding_layout, &own.table);
    poll_two_blocks(&own, table);
    EXPECT(own.calls == 4);
}

TEST(a_callback_may_neither_change_nor_close_its_reader) {
    const deltabus_table *table = declare("t", &holding_layout);
    polled own = {.handlers = &(deltabus_handlers){read_reader, change_at_block, &own}};
    OK(deltabus_reader_open(bus, "p", &(deltabus_reader_options){.start = DELTABUS_START_NOW}, &own.reader));
    OK(deltabus_reader_table(own.reader, "t", &holding_layout, &own.table));
    poll_two_blocks(&own, table);
    EXPECT(own.calls == 4);
}

static void free_the_handlers(void *context, const deltabus_delta *delta) {
    polled *own = context;
    (void)delta;
    free(own->handlers);
    own->handlers = NULL;
    own->calls++;
}

TEST(a_callback_may_free_the_handlers_of_its_poll) {
    const deltabus_table *table = declare("t", &holding_layout);
    polled own = {.handlers = malloc(sizeof(deltabus_handlers))};
    *own.handlers = (deltabus_handlers){free_the_handlers, NULL, &own};
    own.reader = replica_of("t", &holding_layout, &own.table);
    poll_two_blocks(&own, table);
    EXPECT(own.calls == 2);
}

// Copies the row to another table, and reads it back through a replica of its own.
static void use_other_handles(void *context, const deltabus_delta *delta) {
    const holding *row = delta->new_row;
    const deltabus_table *copies;
    OK(deltabus_upsert(writer, context, row, sizeof *row));
    deltabus_reader *other = replica_of("copies", &holding_layout, &copies);
    EXPECT(quantity_of(deltabus_replica_rows(other, copies), row->account) == row->quantity);
    OK(deltabus_reader_close(other));
}

TEST(a_callback_may_use_other_handles) {
    const deltabus_table *table = declare("t", &holding_layout), *replicated;
    const deltabus_table *copies = declare("copies", &holding_layout);
    deltabus_reader *replica = replica_of("t", &holding_layout, &replicated);
    OK(deltabus_upsert(writer, table, ROW(holding, 1, 10)));
    OK(deltabus_reader_poll(replica, 0, &(deltabus_handlers){use_other_handles, NULL, (void *)copies}, NULL));
    EXPECT(quantity_of(deltabus_writer_rows(writer, copies), 1) == 10);
    OK(deltabus_reader_close(replica));
}

typedef struct {
    deltabus_books *books;
    size_t count;
    uint64_t calls;
} polled_books;

static void use_books(void *context, const char *symbol) {
    polled_books *own = context;
    REFUSED(deltabus_books_close(own->books));
    REFUSED(deltabus_books_poll(own->books, 0, NULL, NULL, &own->count));
    REFUSED(deltabus_books_discover(own->books));
    REFUSED(deltabus_books_writers(own->books, NULL, NULL));
    deltabus_level bid;
    deltabus_listing listing;
    size_t total;
    OK(deltabus_book_best(deltabus_books_book(own->books, symbol, NULL), &bid, NULL));
    OK(deltabus_books_list(own->books, &listing, 1, &total));
    EXPECT(bid.orders == ++own->calls && total == 1 && strcmp(listing.symbol, symbol) == 0);
}

TEST(a_callback_may_read_its_books_and_neither_change_nor_close_them) {
    const deltabus_table *orders = declare("orders", deltabus_order_layout());
    polled_books own = {0};
    OK(deltabus_books_open(bus, &own.books));
    deltabus_order order = {.instrument = 1, .side = DELTABUS_SIDE_BID, .size = decimal("1")};
    for (order.id = 1; order.id <= 2; order.id++) {
        OK(deltabus_insert(writer, orders, &order, sizeof order));
    }
    OK(deltabus_books_poll(own.books, 0, use_books, &own, &own.count));
    EXPECT(own.count == 2 && own.calls == 2);
    OK(deltabus_books_close(own.books));
}
