// Structs that are not a row's own bytes.

#include "harness.h"

// It has gaps, members out of order, text, and a null.
typedef struct {
    bool has_limit;
    deltabus_span name;
    char code[6];
    deltabus_wide_decimal limit;
    int16_t levels[3];
} client;

static const deltabus_field client_fields[] = {
    DELTABUS_FIELD(client, code, CHARS, DELTABUS_KEY),
    DELTABUS_FIELD(client, name, TEXT, 0),
    DELTABUS_NULLABLE_FIELD(client, limit, WIDE_DECIMAL, has_limit),
    DELTABUS_FIELD(client, levels, I16, 0),
};
static const deltabus_layout client_layout = DELTABUS_LAYOUT(client, client_fields);

static uint64_t last_block(void) {
    deltabus_position position;
    OK(deltabus_writer_position(writer, &position, NULL));
    return position.block;
}

TEST(text_nulls_and_arrays_reach_a_replica) {
    const deltabus_table *table = declare("t", &client_layout);
    client row = {.code = "ab", .name = {"Z\xc3\xbcrich", 7}, .has_limit = true, .levels = {1, -2, 3}};
    OK(deltabus_wide_decimal_parse("-123456789012345678901234.5", &row.limit));
    OK(deltabus_insert(writer, table, &row, sizeof row));
    FAILS(deltabus_insert(writer, table, ROW(client, .name = {"\xff", 1})), INVALID, "is not UTF-8");

    deltabus_reader *replica = replica_of("t", &client_layout, &table);
    client read;
    bool found;
    OK(deltabus_rows_get(deltabus_replica_rows(replica, table), ROW(client, .code = "ab"), &read, sizeof read, &found));
    EXPECT(found && read.name.length == 7 && memcmp(read.name.data, row.name.data, 7) == 0);
    EXPECT(read.has_limit && memcmp(&read.limit, &row.limit, sizeof row.limit) == 0);
    EXPECT(memcmp(read.levels, row.levels, sizeof row.levels) == 0);
    OK(deltabus_reader_close(replica));
}

TEST(bytes_that_mean_nothing_make_no_change) {
    const deltabus_table *table = declare("t", &client_layout);
    OK(deltabus_upsert(writer, table, ROW(client, .code = "ab")));
    uint64_t before = last_block();
    OK(deltabus_upsert(writer, table, ROW(client, .code = "ab\0xy", .limit = {.low = 5})));
    EXPECT(last_block() == before && count_of(deltabus_writer_rows(writer, table)) == 1);
}

typedef struct {
    holding held;
    int64_t price;
} priced;

static const deltabus_field priced_fields[] = {
    DELTABUS_FIELD(holding, account, U64, DELTABUS_KEY),
    DELTABUS_FIELD(holding, quantity, I64, 0),
    DELTABUS_FIELD(priced, price, I64, 0),
};
static const deltabus_layout priced_layout = DELTABUS_LAYOUT(priced, priced_fields);

TEST(an_older_struct_keeps_the_fields_that_it_does_not_know) {
    const deltabus_table *table = declare("t", &priced_layout);
    OK(deltabus_insert(writer, table, ROW(priced, {1, 10}, 99)));
    OK(deltabus_writer_close(writer));
    OK(deltabus_writer_open(bus, "p", NULL, &writer));
    OK(deltabus_update(writer, declare("t", &holding_layout), ROW(holding, 1, 11)));

    deltabus_reader *newer = replica_of("t", &priced_layout, &table);
    priced row;
    size_t count;
    OK(deltabus_rows_copy(deltabus_replica_rows(newer, table), &row, sizeof row, NULL, 1, &count));
    EXPECT(count == 1 && row.held.quantity == 11 && row.price == 99);
    deltabus_reader *older = replica_of("t", &holding_layout, &table);
    EXPECT(quantity_of(deltabus_replica_rows(older, table), 1) == 11);
    OK(deltabus_reader_close(newer));
    OK(deltabus_reader_close(older));
}

TEST(a_row_without_a_key_is_found_by_its_id) {
    const deltabus_field fields[] = {DELTABUS_FIELD(holding, quantity, I64, 0)};
    const deltabus_table *table = declare("t", &(deltabus_layout)DELTABUS_LAYOUT(holding, fields));
    deltabus_rows rows = deltabus_writer_rows(writer, table);
    OK(deltabus_insert(writer, table, ROW(holding, .quantity = 5)));
    OK(deltabus_insert(writer, table, ROW(holding, .quantity = 5)));
    holding copies[3];
    uint64_t ids[3];
    size_t count;
    OK(deltabus_rows_copy(rows, copies, sizeof(holding), ids, 3, &count));
    EXPECT(count == 2 && ids[0] != ids[1] && copies[1].quantity == 5);
    OK(deltabus_delete(writer, table, &ids[0], sizeof ids[0], NULL));
    EXPECT(count_of(rows) == 1);
}

TEST(a_wrong_layout_is_refused_by_its_field) {
    const deltabus_table *table = declare("t", &holding_layout);
    deltabus_field fields[] = {holding_layout.fields[0], holding_layout.fields[1]};
    deltabus_layout layout = DELTABUS_LAYOUT(holding, fields);
    fields[1].kind = DELTABUS_TYPE_F64;
    FAILS(deltabus_writer_table(writer, "t", &layout, NULL, &table), WRONG_ROW_TYPE, "quantity");
    fields[1].kind = 99;
    FAILS(deltabus_writer_table(writer, "u", &layout, NULL, &table), INVALID, "`quantity` has an unknown type");
    fields[1].kind = DELTABUS_TYPE_I64;
    fields[1].offset = 4;
    FAILS(deltabus_writer_table(writer, "u", &layout, NULL, &table), INVALID, "`quantity` overlaps");
    fields[1].offset = SIZE_MAX;
    FAILS(deltabus_writer_table(writer, "u", &layout, NULL, &table), INVALID, "within the struct");
}
