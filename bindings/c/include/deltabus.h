// The C API of deltabus, for C11 and C++17. docs/c.md is its manual.
// cbindgen makes this file from bindings/c/src. Do not edit it.
//
// The contract:
// - A pointer is null, or valid for what its type and its size say. Text ends with a NUL. A null
//   that is not allowed gives DELTABUS_INVALID. Closing a null does nothing.
// - A bus and quotes serve any number of threads at once. Every other handle serves one at a time.
// - A handle is not used once it is closed. A forked child may use its parent's bus, and opens its own
//   writers and readers. Those of its parent refuse it, and closing them only frees its copy.
// - The outputs of one call do not overlap.
// - A callback returns: it neither throws nor jumps out. It may call the library, as its type says.

#ifndef DELTABUS_H
#define DELTABUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Describes `member` of the struct `type`: DELTABUS_FIELD(holding, account, U64, DELTABUS_KEY).
#define DELTABUS_FIELD(type, member, kind, flags) \
    {#member, DELTABUS_TYPE_##kind, (flags), offsetof(type, member), sizeof(((type *)0)->member), \
     0, NULL, 0, 0}

// Describes a `member` of the struct `type` that may be null.
// The bool `present` says whether it has a value.
#define DELTABUS_NULLABLE_FIELD(type, member, kind, present) \
    {#member, DELTABUS_TYPE_##kind, DELTABUS_NULLABLE, offsetof(type, member), \
     sizeof(((type *)0)->member), offsetof(type, present), NULL, 0, 0}

// The layout of the struct `type`, from an array of its fields.
#define DELTABUS_LAYOUT(type, fields) {(fields), sizeof(fields) / sizeof((fields)[0]), sizeof(type)}

// A buffer of this size holds the text of any decimal, wide or not, with its NUL.
#define DELTABUS_DECIMAL_TEXT_BYTES 48

// An unknown side, which a trade may have and an order may not.
#define DELTABUS_SIDE_NONE 0

// The buying side.
#define DELTABUS_SIDE_BID 1

// The selling side.
#define DELTABUS_SIDE_ASK 2

// Spins and yields briefly, then sleeps. Where nobody can wake it, that is for up to 3 ms at a time.
#define DELTABUS_WAIT_SLEEP 0

// Spins briefly, then offers the core to other threads.
#define DELTABUS_WAIT_YIELD 1

// Never enters the kernel.
#define DELTABUS_WAIT_SPIN 2

// A timeout that never passes, as any that is negative.
#define DELTABUS_FOREVER -1

// `bool`.
#define DELTABUS_TYPE_BOOL 1

// `int8_t`.
#define DELTABUS_TYPE_I8 2

// `int16_t`.
#define DELTABUS_TYPE_I16 3

// `int32_t`.
#define DELTABUS_TYPE_I32 4

// `int64_t`.
#define DELTABUS_TYPE_I64 5

// `uint8_t`.
#define DELTABUS_TYPE_U8 6

// `uint16_t`.
#define DELTABUS_TYPE_U16 7

// `uint32_t`.
#define DELTABUS_TYPE_U32 8

// `uint64_t`.
#define DELTABUS_TYPE_U64 9

// `float`.
#define DELTABUS_TYPE_F32 10

// `double`.
#define DELTABUS_TYPE_F64 11

// `deltabus_decimal`.
#define DELTABUS_TYPE_DECIMAL 12

// `int64_t`: UTC nanoseconds since 1970.
#define DELTABUS_TYPE_TIMESTAMP 13

// `int32_t`: days since 1970.
#define DELTABUS_TYPE_DATE 14

// `uint8_t`: a `DELTABUS_SIDE_` constant.
#define DELTABUS_TYPE_SIDE 15

// `uint8_t`: an index into the field's `labels`.
#define DELTABUS_TYPE_ENUM 16

// `char[N]`: text that ends at a NUL, or fills all N bytes.
#define DELTABUS_TYPE_CHARS 17

// `deltabus_wide_decimal`: SQL's DECIMAL, with or without a precision.
#define DELTABUS_TYPE_WIDE_DECIMAL 18

// `deltabus_span` of UTF-8 bytes, with no NUL after them.
#define DELTABUS_TYPE_TEXT 19

// `deltabus_span` of bytes.
#define DELTABUS_TYPE_BINARY 20

// `deltabus_span` of the elements of an array that the table already has, which are of fixed size
// and lie unaligned, as in docs/formats.md.
#define DELTABUS_TYPE_ARRAY 21

// The bytes of any field of fixed size that the table already has, such as a nested struct.
#define DELTABUS_TYPE_OPAQUE 22

// No member: a field of the table that a reader passes over. Only its name counts.
#define DELTABUS_TYPE_SKIP 23

// `deltabus_order`, as the first member: the table has books, and the order's key.
#define DELTABUS_TYPE_ORDER 24

// `deltabus_price_level`, as the first member: the table has books, and the level's key.
#define DELTABUS_TYPE_PRICE_LEVEL 25

// The field is part of the key. A table with no key gives each row an id.
#define DELTABUS_KEY 1

// The field may be null. The `bool` at `present_offset` says whether it has a value.
#define DELTABUS_NULLABLE 2

// The command was accepted, and has taken effect once.
#define DELTABUS_OUTCOME_ACCEPTED 1

// The handler has rejected the command, which has changed no table.
#define DELTABUS_OUTCOME_REJECTED 2

// The handler has not come to a verdict, and no table has changed. The event stream `_failures` says why.
#define DELTABUS_OUTCOME_FAILED 3

// A reader begins with the first block, and a replica after the newest snapshot.
#define DELTABUS_START_DEFAULT 0

// The reader begins with the first block.
#define DELTABUS_START_BEGINNING 1

// The reader begins with the oldest block that has not been pruned.
#define DELTABUS_START_OLDEST 2

// The reader begins with the next block to be published.
#define DELTABUS_START_NOW 3

// The reader begins with the block after `position`.
#define DELTABUS_START_AFTER 4

// The reader begins after the last block whose commit time is `time_ns` or earlier.
#define DELTABUS_START_AS_OF 5

// The reader sees a block once it is published.
#define DELTABUS_SEE_PUBLISHED 0

// The reader sees a block once it is durable.
#define DELTABUS_SEE_DURABLE 1

// The reader sees a block once it is replicated.
#define DELTABUS_SEE_REPLICATED 2

// The most blocks that a poll takes if it is given no limit.
#define DELTABUS_POLL_LIMIT 1024

// How a call ended. After anything but `DELTABUS_OK`, `deltabus_last_error` says why.
typedef enum deltabus_status {
    // The call succeeded.
    DELTABUS_OK = 0,
    // An argument is null, of the wrong size or of another handle, or a value is not acceptable.
    DELTABUS_INVALID = 1,
    // The call is not allowed at this point, such as a commit with no open block, a poll from a callback,
    // or a forked child's use of its parent's handle.
    DELTABUS_OUT_OF_TURN = 2,
    // There is no such bus, table, index, symbol or position.
    DELTABUS_NOT_FOUND = 3,
    // The struct's fields are not the table's.
    DELTABUS_WRONG_ROW_TYPE = 4,
    // A row already has the key, or the values of a unique index.
    DELTABUS_DUPLICATE_KEY = 5,
    // No row has the key.
    DELTABUS_MISSING_KEY = 6,
    // A table, a block or shared memory is full, or no slot is free for a gating reader.
    DELTABUS_NO_ROOM = 7,
    // A gating reader is a whole ring behind, and the writer does not wait. Try again.
    DELTABUS_RING_FULL = 8,
    // Another writer has the partition or the table's name, or this node does not lead.
    DELTABUS_TAKEN = 9,
    // The blocks that are needed next are gone, or their history has ended. Attach again.
    DELTABUS_MISSED_BLOCKS = 10,
    // A file, a ring or a block is damaged.
    DELTABUS_DAMAGED = 11,
    // The disk or the operating system failed.
    DELTABUS_IO = 12,
    // A bug in deltabus. The writer, reader or books that the call was made on can only be closed.
    DELTABUS_PANIC = 13,
    // Any other failure.
    DELTABUS_FAILED = 14,
    // The time of a wait has passed.
    DELTABUS_TIMED_OUT = 15,
    // A client has as many commands in flight as it may. Take their replies first.
    DELTABUS_INBOX_FULL = 16,
    // The service does not take the client, as for its types or for its name.
    DELTABUS_REFUSED = 17,
    // A failover has undone commands that were answered. Open the client again, and repeat them.
    DELTABUS_COMMANDS_LOST = 18,
} deltabus_status;

// Whether a partition has a writer.
typedef enum deltabus_writer_state {
    // No writer has opened the partition yet.
    DELTABUS_WRITER_ABSENT = 0,
    // A writer holds the partition, running or paused.
    DELTABUS_WRITER_LIVE = 1,
    // The last writer closed the partition.
    DELTABUS_WRITER_CLOSED = 2,
    // The last writer died. What it published can still be read.
    DELTABUS_WRITER_DEAD = 3,
} deltabus_writer_state;

// What a delta did.
typedef enum deltabus_operation {
    // A row was added, or an event happened. There is a new row only.
    DELTABUS_INSERT = 1,
    // A row changed. There is an old row and a new one.
    DELTABUS_UPDATE = 2,
    // A row was removed, and there is an old row only. With no row at all, it is a truncate.
    DELTABUS_DELETE = 3,
} deltabus_operation;

// Whether a quote's book can be traded on, or else the first reason why not.
typedef enum deltabus_quote_condition {
    // The replica has not reached the book's table, or skips the instrument or the table `instruments`.
    DELTABUS_QUOTE_UNKNOWN = 0,
    // Nothing speaks against it. A side may still be empty.
    DELTABUS_QUOTE_TRADABLE = 1,
    // The book is known to be incomplete.
    DELTABUS_QUOTE_STALE = 2,
    // The instrument is halted, paused or only quoting.
    DELTABUS_QUOTE_HALTED = 3,
    // The bid is above the ask.
    DELTABUS_QUOTE_CROSSED = 4,
} deltabus_quote_condition;

// Replicas of every partition that has the table `orders` or `levels`, as `deltabus feed` writes
// them, read by symbol.
typedef struct deltabus_books deltabus_books;

// A directory of partitions.
typedef struct deltabus_bus deltabus_bus;

// Sends commands to one partition's service, and takes their replies in order. Each command takes effect once,
// also if the service dies and another takes over.
typedef struct deltabus_client deltabus_client;

// A descriptor for `epoll` or `poll`, which becomes readable when a source may have work.
typedef struct deltabus_notifier deltabus_notifier;

// One instrument's best bid and ask, in a single cache line.
typedef struct deltabus_quotes deltabus_quotes;

// Gives a partition's blocks whole, in order and once. As a replica, it also keeps their rows.
typedef struct deltabus_reader deltabus_reader;

// A table or an event stream, and the struct that stands for its rows. The handle belongs to the
// writer or reader that gave it, and lasts until that one and all of its views are closed.
typedef struct deltabus_table deltabus_table;

// One thread's picture of all of a replica's tables, at a block boundary. It changes only when it
// is refreshed, and holding it blocks nobody.
typedef struct deltabus_view deltabus_view;

// How one thread passes the time between polls.
typedef struct deltabus_waiter deltabus_waiter;

// Changes a partition's tables, and publishes each block of changes.
typedef struct deltabus_writer deltabus_writer;

// An exact price or size: 17 digits, up to 15 of them after the point.
typedef struct deltabus_decimal {
    // An encoding, and not the number itself. Equal numbers have equal bits, and those of zero are 0.
    int64_t bits;
} deltabus_decimal;

// An exact number of up to 38 digits: a signed 128-bit integer, divided by 10 to the `scale`.
typedef struct deltabus_wide_decimal {
    // The integer's low half.
    uint64_t low;
    // The integer's high half.
    int64_t high;
    // The digits after the point. The library gives no trailing zeros.
    uint64_t scale;
} deltabus_wide_decimal;

// How a bus is opened. Settings are stored for later writers too; a zero leaves one as it is.
typedef struct deltabus_bus_options {
    // The size of each partition's ring: a power of two from 1 KiB. A new bus has 8 MiB.
    uint64_t ring_bytes;
    // The tmpfs directory of the rings. A new bus has /dev/shm.
    const char *ring_directory;
    // Keeps no archive, which is fixed when the bus is created.
    bool memory_only;
    // Fails if there is no bus, instead of creating one.
    bool must_exist;
} deltabus_bus_options;

// One member of a struct. `DELTABUS_FIELD` fills in what most need.
typedef struct deltabus_field {
    // The field's name. One that starts with `_` is padding, which tools do not show: keep it zero.
    const char *name;
    // A `DELTABUS_TYPE_` constant.
    uint32_t kind;
    // `DELTABUS_KEY`, `DELTABUS_NULLABLE`, both or 0.
    uint32_t flags;
    // The member's offset in the struct.
    size_t offset;
    // The member's size. Several times the size of a type up to `DELTABUS_TYPE_ENUM` makes an array.
    size_t size;
    // With `DELTABUS_NULLABLE`, the offset of the `bool` that says whether there is a value.
    size_t present_offset;
    // An enum's labels, between commas. Null takes those that the table has.
    const char *labels;
    // The most digits of a wide decimal, characters of text or bytes of binary. 0 takes what the
    // table has, and sets no limit on a new field.
    uint32_t limit;
    // The digits after the point of a wide decimal that has a limit.
    uint32_t scale;
} deltabus_field;

// A struct that stands for a table's rows.
//
// The fields are the table's, in order, with the same names, types and key. Either may have more at
// its end. They may lie anywhere in the struct, and the table's padding may be left out.
typedef struct deltabus_layout {
    // The fields.
    const struct deltabus_field *fields;
    // The number of `fields`.
    size_t field_count;
    // The size of the struct, which may need an alignment of 8 at most.
    size_t size;
} deltabus_layout;

// How a writer runs. Zeros are the defaults.
typedef struct deltabus_writer_options {
    // How the writer waits for a gating reader that is a whole ring behind: a `DELTABUS_WAIT_` constant.
    uint32_t wait;
    // Gives `DELTABUS_RING_FULL` instead of waiting.
    bool fail_when_full;
    // The cores of the writer's background threads. By default they keep off those of pinned threads.
    const size_t *background_cores;
    // The number of `background_cores`.
    size_t background_core_count;
} deltabus_writer_options;

// How a table or an event stream is declared. Zeros are the defaults.
typedef struct deltabus_table_options {
    // The rows to reserve memory for. Beyond them the table doubles, which allocates.
    size_t capacity;
    // How long the table's history is kept, instead of the bus's own setting.
    uint32_t retention_days;
    // Refuses rows beyond the capacity.
    bool fixed_capacity;
    // Lets other partitions have a sharded table of the same name.
    bool sharded;
} deltabus_table_options;

// A point in one partition's journal.
typedef struct deltabus_position {
    // The writer's term, from 1.
    uint64_t epoch;
    // The block's number, consecutive from 1 across epochs.
    uint64_t block;
} deltabus_position;

// What a service's callback knows of its turn, which is at most one block.
typedef struct deltabus_turn {
    // The block's commit time, in UTC nanoseconds. Use it instead of the host's clock.
    int64_t time_ns;
    // The command's number among its client's, or 0 if the turn is not a command's.
    uint64_t sequence;
    // The number that stands for the client in the partition. A named client keeps it through restarts.
    uint32_t client;
} deltabus_turn;

// A state machine whose state is a writer's tables. Only `on_timer` and `on_start` may be null.
//
// A callback reads and changes the tables and sets timers through the writer's own handle, all in one block. If
// one of those calls fails, the turn is undone and has failed, unless it rejects its command. A callback may use
// any other handle too, but cannot begin or end a block, or poll, stop or close its writer.
typedef struct deltabus_handler {
    // The struct that clients send. No field of it or of a reply may vary in length.
    const struct deltabus_layout *command;
    // The struct that they get back.
    const struct deltabus_layout *reply;
    // Handles a command, fills in `reply`, which is all zeros, and returns a `DELTABUS_OUTCOME_` constant.
    // Unless it accepts the command, its changes are undone.
    uint32_t (*on_command)(void *context, const struct deltabus_turn *turn, const void *command, void *reply);
    // Handles a timer that is due, and no longer set.
    void (*on_timer)(void *context, const struct deltabus_turn *turn, uint64_t id);
    // Has the first turn, each time that the service starts. If that fails, so does the start.
    void (*on_start)(void *context, const struct deltabus_turn *turn);
    // The first argument of each function.
    void *context;
} deltabus_handler;

// Any number of items. A span that the library gives points into the row that it was read from.
typedef struct deltabus_span {
    // The first item, which may be null if there is none.
    const void *data;
    // The number of items.
    size_t length;
} deltabus_span;

// How a reader or a replica attaches. Zeros are the defaults.
typedef struct deltabus_reader_options {
    // A `DELTABUS_START_` constant. A replica begins with its tables as they were just then.
    uint32_t start;
    // A `DELTABUS_SEE_` constant.
    uint32_t see;
    // The position for `DELTABUS_START_AFTER`.
    struct deltabus_position position;
    // The time for `DELTABUS_START_AS_OF`, in UTC nanoseconds.
    int64_t time_ns;
    // The name that `deltabus status` shows.
    const char *name;
    // A name to store the reader's position under. `start` then applies only until one is stored.
    const char *resume;
    // The names of the tables to read. With none, all are read.
    const char *const *tables;
    // The number of `tables`.
    size_t table_count;
    // The instruments whose rows to read. With none, all are read.
    const uint32_t *instruments;
    // The number of `instruments`.
    size_t instrument_count;
    // Makes the writer wait rather than lap the reader.
    bool gating;
    // Lets a replica's tables grow as needed, instead of reserving what the writer does.
    bool frugal;
} deltabus_reader_options;

// One transaction.
typedef struct deltabus_block {
    // The block's position in the journal.
    struct deltabus_position position;
    // The block's commit time, in UTC nanoseconds.
    int64_t time_ns;
} deltabus_block;

// One change. The delta and its rows last until the callback returns.
typedef struct deltabus_delta {
    // The block that holds the delta.
    const struct deltabus_block *block;
    // The table or event stream that changed.
    const struct deltabus_table *table;
    // The table's struct before the change, or null.
    const void *old_row;
    // The table's struct after the change, or null.
    const void *new_row;
    // The count of attempts to change the table. It rises strictly, with gaps.
    uint64_t modify_count;
    // The row's id if its table has no key, or 0.
    uint64_t row_id;
    // What happened.
    enum deltabus_operation operation;
} deltabus_delta;

// What a poll calls. Either function may be null.
//
// The functions may use any other handle. On a replica they may also read its rows and books, which
// have the whole block applied and no later one, and they may stop the poll. Any other call on the reader that
// is being polled, even `deltabus_reader_close`, does nothing and returns `DELTABUS_OUT_OF_TURN`.
typedef struct deltabus_handlers {
    // Takes each delta of the tables that were asked for, in order.
    void (*on_delta)(void *context, const struct deltabus_delta *delta);
    // Takes each block, after its deltas.
    void (*on_block)(void *context, const struct deltabus_block *block);
    // The first argument of both functions.
    void *context;
} deltabus_handlers;

// How a client connects. Zeros are the defaults.
typedef struct deltabus_client_options {
    // A name, under which the client can go on after a restart. One client at a time has it.
    const char *name;
    // How far a command's block must have got before its reply is seen: a `DELTABUS_SEE_` constant.
    uint32_t see;
    // How the client waits for a reply: a `DELTABUS_WAIT_` constant.
    uint32_t wait;
    // How long opening waits for a service to take the client. The default is 10 seconds.
    int64_t connect_timeout_ns;
} deltabus_client_options;

// What became of one command.
typedef struct deltabus_answer {
    // The number that `deltabus_client_send` gave.
    uint64_t sequence;
    // The command's block, or a later one. A replica that has got there has the command's changes.
    struct deltabus_position position;
    // A `DELTABUS_OUTCOME_` constant. After a failure, the reply is all zeros.
    uint32_t outcome;
    // The kind of failure, or "": "duplicate_key", "missing_key", "table_full", "error", "panic" or "damaged".
    const char *failure;
} deltabus_answer;

// Where a client stands.
typedef struct deltabus_client_progress {
    // The number that the next command will get, from 1. When a named client has just opened, every command
    // before this has been handled, and none that it sent with this number or a later one ever will be.
    uint64_t next_sequence;
    // How many commands have been sent, and their replies not taken.
    uint64_t in_flight;
    // The number that stands for the client in the partition.
    uint32_t id;
} deltabus_client_progress;

// A symbol at one venue.
typedef struct deltabus_listing {
    // The symbol, and a NUL.
    char symbol[80];
    // The venue, and a NUL.
    char venue[48];
    // "trading", "halted", "paused" or "quoting", and a NUL.
    char state[14];
    // Whether its bid is above its ask.
    bool crossed;
    // Whether its book is known to be incomplete.
    bool stale;
    // The commit time of the last block of its partition that has been applied.
    int64_t time_ns;
} deltabus_listing;

// The orders at one price on one side, in sum.
typedef struct deltabus_level {
    // The price.
    struct deltabus_decimal price;
    // The total size.
    struct deltabus_wide_decimal size;
    // The number of orders, or 0 in a book of price levels.
    uint32_t orders;
    // False for the best level of an empty side, which is all zeros.
    bool exists;
} deltabus_level;

// The top of one book.
typedef struct deltabus_quote {
    // The highest bid.
    struct deltabus_level bid;
    // The lowest ask.
    struct deltabus_level ask;
    // The last block that changed the bid, the ask or the condition.
    struct deltabus_block block;
    // Whether the book can be traded on.
    enum deltabus_quote_condition condition;
} deltabus_quote;

// Names a table's rows in a writer, a replica or a view. This is only a set of pointers, so
// each use reads the latest rows. A span in a row lasts until the writer changes, the replica is
// polled or the view is refreshed.
typedef struct deltabus_rows {
    // The writer, or null. Exactly one of `writer`, `replica` and `view` is set.
    const struct deltabus_writer *writer;
    // The replica, or null.
    const struct deltabus_reader *replica;
    // The view, or null.
    const struct deltabus_view *view;
    // The table.
    const struct deltabus_table *table;
} deltabus_rows;

// One end of a range of an index. All zeros is an open end.
typedef struct deltabus_bound {
    // The table's struct, or null. Its members that do not count are zero, or as in any row.
    const void *row;
    // The size of the struct.
    size_t size;
    // How many of the index's fields count, from its first.
    size_t fields;
    // Leaves out the rows that have just these values.
    bool excluded;
} deltabus_bound;

// The rows of an index from one end to the other. For those that have some values, make both ends the same.
typedef struct deltabus_range {
    // Where the rows begin.
    struct deltabus_bound lower;
    // Where they end.
    struct deltabus_bound upper;
    // Gives the last of them first.
    bool reversed;
} deltabus_range;

// Names one book. This is only a set of pointers, so its handles and strings must outlive it.
// The book may be crossed.
typedef struct deltabus_book {
    // A table of orders or of price levels, unless `books` is set.
    struct deltabus_rows rows;
    // The instrument in `rows`.
    uint32_t instrument;
    // The books of a bus, or null.
    const struct deltabus_books *books;
    // The symbol in `books`.
    const char *symbol;
    // The symbol's venue, or null for all of its venues as one book.
    const char *venue;
} deltabus_book;

// What keeps a book from being taken at face value.
typedef struct deltabus_condition {
    // Whether the bid is above the ask.
    bool crossed;
    // Whether the book is known to be incomplete. A book of `deltabus_rows_book` does not know.
    bool stale;
    // How many venues it leaves out because they are stale, outdated or do not trade. `deltabus_books_list` says which.
    uint32_t venues_left_out;
} deltabus_condition;

// A resting order. Its key is its instrument and id. A smaller size keeps its place in its queue;
// a larger size, a new price or a new side loses it.
typedef struct deltabus_order {
    // The instrument, by any number.
    uint32_t instrument;
    // `DELTABUS_SIDE_BID` or `DELTABUS_SIDE_ASK`.
    uint8_t side;
    // Padding, which must be zeros.
    uint8_t reserved[3];
    // Unique among the instrument's orders.
    uint64_t id;
    // The limit, which may be zero or negative.
    struct deltabus_decimal price;
    // The size that is left, above zero.
    struct deltabus_decimal size;
    // The order's priority, which the writer sets. At one price, the lower number is ahead.
    uint64_t priority;
} deltabus_order;

// Something to wait for. Exactly one of its pointers is set.
typedef struct deltabus_source {
    // A reader, a replica or a standby, for its next block.
    struct deltabus_reader *reader;
    // Books, for the next block of any of their partitions.
    struct deltabus_books *books;
    // A writer that is a service, for a command or a timer.
    struct deltabus_writer *service;
    // A client, for its next reply.
    struct deltabus_client *client;
} deltabus_source;

// All that rests at one price, from a feed without order ids. All but its size is its key.
typedef struct deltabus_price_level {
    // The instrument, by any number.
    uint32_t instrument;
    // `DELTABUS_SIDE_BID` or `DELTABUS_SIDE_ASK`.
    uint8_t side;
    // Padding, which must be zeros.
    uint8_t reserved[3];
    // The price.
    struct deltabus_decimal price;
    // The total size, above zero.
    struct deltabus_decimal size;
} deltabus_price_level;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of this thread's last failure, or "". It lasts until the thread's next failure.
const char *deltabus_last_error(void);

// The library's version, such as "0.2.0".
const char *deltabus_version(void);

// Makes the decimal `units` divided by 10 to the `scale`, if that fits.
enum deltabus_status deltabus_decimal_from_units(int64_t units, uint32_t scale, struct deltabus_decimal *out);

// Gives a decimal times 10 to the `scale`, if that is whole and fits.
enum deltabus_status deltabus_decimal_to_units(struct deltabus_decimal number, uint32_t scale, int64_t *out);

// Reads text such as "-37.63". What does not fit is an error, and never rounded.
enum deltabus_status deltabus_decimal_parse(const char *text, struct deltabus_decimal *out);

// Writes the number and a NUL to the `size` bytes at `out`.
enum deltabus_status deltabus_decimal_format(struct deltabus_decimal number, char *out, size_t size);

// -1, 0 or 1, as `a` is less than, equal to or more than `b`.
int32_t deltabus_decimal_compare(struct deltabus_decimal a, struct deltabus_decimal b);

// Converts a decimal to the nearest double, or to the one next to that.
double deltabus_decimal_to_double(struct deltabus_decimal number);

// Converts a decimal to a wide decimal of equal value.
struct deltabus_wide_decimal deltabus_decimal_widen(struct deltabus_decimal number);

// Gives a wide decimal times 10 to the `scale`, if that is whole and fits.
enum deltabus_status deltabus_wide_decimal_to_units(struct deltabus_wide_decimal number,
                                                    uint32_t scale,
                                                    int64_t *out);

// Reads text such as "-37.63" as a wide decimal. What does not fit is an error, and never rounded.
enum deltabus_status deltabus_wide_decimal_parse(const char *text, struct deltabus_wide_decimal *out);

// Writes a wide decimal and a NUL to the `size` bytes at `out`.
enum deltabus_status deltabus_wide_decimal_format(struct deltabus_wide_decimal number,
                                                  char *out,
                                                  size_t size);

// Opens the bus at `path`, or creates it. `options` may be null.
enum deltabus_status deltabus_bus_open(const char *path,
                                       const struct deltabus_bus_options *options,
                                       struct deltabus_bus **out);

// Frees the handle of a bus. What was opened through it stays open.
void deltabus_bus_close(struct deltabus_bus *bus);

// Makes a waiter. `wait` is a `DELTABUS_WAIT_` constant.
enum deltabus_status deltabus_waiter_open(uint32_t wait, struct deltabus_waiter **out);

// Pauses if `blocks` is 0. Call this after each poll, with its count of blocks. Nobody wakes it, unlike
// `deltabus_waiter_wait`.
enum deltabus_status deltabus_waiter_after(struct deltabus_waiter *waiter, size_t blocks);

// Frees a waiter.
void deltabus_waiter_close(struct deltabus_waiter *waiter);

// Pins the calling thread to a core, which the library's own threads then keep off.
enum deltabus_status deltabus_pin_thread(size_t core);

// The layout of `deltabus_order`.
const struct deltabus_layout *deltabus_order_layout(void);

// The layout of `deltabus_price_level`.
const struct deltabus_layout *deltabus_price_level_layout(void);

// Becomes the one writer of a partition, with its tables as the last writer left them. `options`
// may be null.
enum deltabus_status deltabus_writer_open(const struct deltabus_bus *bus,
                                          const char *partition,
                                          const struct deltabus_writer_options *options,
                                          struct deltabus_writer **out);

// Opens a writer as `deltabus_writer_open` does, in simulated time: `deltabus_writer_set_time` may give
// any time. Commit times never go back, so later writers of the partition repeat the last one until
// the host's clock has passed it.
enum deltabus_status deltabus_writer_open_simulated(const struct deltabus_bus *bus,
                                                    const char *partition,
                                                    const struct deltabus_writer_options *options,
                                                    struct deltabus_writer **out);

// Undoes any open block, makes the published ones durable and gives up the partition. The writer
// and its tables are freed even if that fails. From a callback of its own service, this frees nothing and returns
// `DELTABUS_OUT_OF_TURN`.
enum deltabus_status deltabus_writer_close(struct deltabus_writer *writer);

// Gives the table of this name, which is created if it is missing. No block may be open.
//
// If the struct has more fields than the table, the table gains them. If it has fewer, this writer
// keeps the others as they are. `options` may be null.
enum deltabus_status deltabus_writer_table(struct deltabus_writer *writer,
                                           const char *name,
                                           const struct deltabus_layout *layout,
                                           const struct deltabus_table_options *options,
                                           const struct deltabus_table **out);

// Gives the event stream of this name, which is created if it is missing. Its rows are journaled
// and never kept. No block may be open. `options` may be null.
enum deltabus_status deltabus_writer_event_stream(struct deltabus_writer *writer,
                                                  const char *name,
                                                  const struct deltabus_layout *layout,
                                                  const struct deltabus_table_options *options,
                                                  const struct deltabus_table **out);

// Opens a block. Outside one, each change is a block of its own.
//
// A block reads its own changes, and nobody else sees any before the commit. Changes to one key
// coalesce. If a call that changes the writer fails meanwhile, so does the commit.
enum deltabus_status deltabus_begin(struct deltabus_writer *writer);

// Publishes the open block, or fails and undoes it. Either way it is no longer open.
enum deltabus_status deltabus_commit(struct deltabus_writer *writer);

// Undoes the open block, queue order included.
enum deltabus_status deltabus_abort(struct deltabus_writer *writer);

// Gives the following blocks this commit time, in UTC nanoseconds, instead of the host's. A time
// before the previous block's is raised to it. While the time is over a minute ahead of the host's
// clock, blocks fail with `DELTABUS_INVALID`, unless the writer is from `deltabus_writer_open_simulated`.
enum deltabus_status deltabus_writer_set_time(struct deltabus_writer *writer, int64_t time_ns);

// Takes commit times from the host's clock again, after `deltabus_writer_set_time`.
enum deltabus_status deltabus_writer_use_clock(struct deltabus_writer *writer);

// Gives the position of the last block that was published, and the number of the last that is
// durable. Either pointer may be null.
enum deltabus_status deltabus_writer_position(const struct deltabus_writer *writer,
                                              struct deltabus_position *published,
                                              uint64_t *durable);

// Waits until `position`, or if that is null the last published block, survives a loss of power.
enum deltabus_status deltabus_writer_wait_durable(const struct deltabus_writer *writer,
                                                  const struct deltabus_position *position);

// Adds a row. It is an error if its key is taken. `size` is that of the struct.
enum deltabus_status deltabus_insert(struct deltabus_writer *writer,
                                     const struct deltabus_table *table,
                                     const void *row,
                                     size_t size);

// Replaces the row with the same key. It is an error if there is none. `size` is that of
// the struct.
enum deltabus_status deltabus_update(struct deltabus_writer *writer,
                                     const struct deltabus_table *table,
                                     const void *row,
                                     size_t size);

// Adds a row, or replaces the one with the same key. `size` is that of the struct.
enum deltabus_status deltabus_upsert(struct deltabus_writer *writer,
                                     const struct deltabus_table *table,
                                     const void *row,
                                     size_t size);

// Removes the row with a key, and tells `found`, which may be null, whether there was one.
//
// A key is a struct of which only the key's members count, or in a table without a key the row's
// id, a `uint64_t`.
enum deltabus_status deltabus_delete(struct deltabus_writer *writer,
                                     const struct deltabus_table *table,
                                     const void *key,
                                     size_t key_size,
                                     bool *found);

// Adds an event to an event stream. Events never coalesce.
enum deltabus_status deltabus_emit(struct deltabus_writer *writer,
                                   const struct deltabus_table *stream,
                                   const void *event,
                                   size_t size);

// Replaces the row that has `key`. It is an error if there is none. If `row` has another key, that
// is a delete and an insert. In a table without a key, the row keeps its id.
enum deltabus_status deltabus_replace(struct deltabus_writer *writer,
                                      const struct deltabus_table *table,
                                      const void *key,
                                      size_t key_size,
                                      const void *row,
                                      size_t size);

// Takes `size` off an order, which keeps its place, or removes it if nothing would be left. It
// tells `found`, which may be null, whether there was one.
enum deltabus_status deltabus_reduce(struct deltabus_writer *writer,
                                     const struct deltabus_table *orders,
                                     uint32_t instrument,
                                     uint64_t id,
                                     struct deltabus_decimal size,
                                     bool *found);

// Removes every row, with one delta.
enum deltabus_status deltabus_truncate(struct deltabus_writer *writer, const struct deltabus_table *table);

// Says that the open block was made from `position` of another partition of the bus, which has been published. The
// block is then archived or shipped only after that one, so no crash leaves it without its source.
enum deltabus_status deltabus_depend_on(struct deltabus_writer *writer,
                                        const char *partition,
                                        struct deltabus_position position);

// Makes a writer a service, which any process can send commands to, and gives the handler its first turn. Ask
// for the tables first. From now on only the handler's callbacks change them, and anyone may read them.
//
// To take over from a service that has died, start one on the writer that a standby becomes. If the start
// fails for more than a bad argument, the writer has given up its partition, and can only be closed.
enum deltabus_status deltabus_service_start(struct deltabus_writer *writer,
                                            const struct deltabus_handler *handler);

// Gives the handler the turns that are waiting, up to 32 for the timers and for each client, and never waits.
// `work`, which may be null, gets how much it has done, for `deltabus_waiter_wait`.
//
// If a block cannot be published, nothing of its turn has happened, and the next poll gives it again.
enum deltabus_status deltabus_service_poll(struct deltabus_writer *writer, size_t *work);

// Stops taking commands, and makes the writer a plain one again. Its clients wait for the next service, and its
// timers stay set for that.
enum deltabus_status deltabus_service_stop(struct deltabus_writer *writer);

// In a service's callback, gives `on_timer` one turn with `id` once the commit time has reached `due_ns`, also
// after a takeover. It replaces any timer of that id, and is undone with the turn.
enum deltabus_status deltabus_timer_set(struct deltabus_writer *writer,
                                        uint64_t id,
                                        int64_t due_ns);

// In a service's callback, cancels a timer, and tells `found`, which may be null, whether it was set.
enum deltabus_status deltabus_timer_cancel(struct deltabus_writer *writer, uint64_t id, bool *found);

// In a service's callback, tells `found` whether a timer is set, and if so `due_ns`, which may be null, when it
// is due.
enum deltabus_status deltabus_timer_get(struct deltabus_writer *writer,
                                        uint64_t id,
                                        int64_t *due_ns,
                                        bool *found);

// In a service's callback, gives the name that the command's client has given itself, which lasts until the
// callback returns. It is empty if there is none, and has no NUL.
enum deltabus_status deltabus_turn_client_name(struct deltabus_writer *writer, struct deltabus_span *out);

// In a service's callback, fails the turn as a call that fails does. The event stream `_failures` gets `message`.
enum deltabus_status deltabus_turn_fail(struct deltabus_writer *writer,
                                        const char *message);

// Attaches a reader that keeps no rows. It may come before any writer. `options` may be null.
enum deltabus_status deltabus_reader_open(const struct deltabus_bus *bus,
                                          const char *partition,
                                          const struct deltabus_reader_options *options,
                                          struct deltabus_reader **out);

// Attaches a replica: a reader that applies each block to its own copy of the tables and books.
enum deltabus_status deltabus_replica_open(const struct deltabus_bus *bus,
                                           const char *partition,
                                           const struct deltabus_reader_options *options,
                                           struct deltabus_reader **out);

// Detaches and frees a reader. Its views stay as they are. From the reader's own callback, this
// frees nothing and returns `DELTABUS_OUT_OF_TURN`: close it after the poll has returned.
enum deltabus_status deltabus_reader_close(struct deltabus_reader *reader);

// Gives the table of this name, and has polls pass its deltas to `on_delta`. If the table is asked
// for twice, deltas come as the later struct. It returns `DELTABUS_NOT_FOUND` until a writer has
// declared the table.
//
// Fields that the struct lacks are ignored, and those that a row lacks are zero or null. A field
// that the table is yet to gain must be described in full, or a poll fails when it comes.
enum deltabus_status deltabus_reader_table(struct deltabus_reader *reader,
                                           const char *name,
                                           const struct deltabus_layout *layout,
                                           const struct deltabus_table **out);

// Gives the event stream of this name, and has polls pass each event to `on_delta` as an insert. It
// returns `DELTABUS_NOT_FOUND` until a writer has declared the stream.
enum deltabus_status deltabus_reader_event_stream(struct deltabus_reader *reader,
                                                  const char *name,
                                                  const struct deltabus_layout *layout,
                                                  const struct deltabus_table **out);

// Gives the position of the last block that was read, and the number of the last that is
// published. Either pointer may be null.
enum deltabus_status deltabus_reader_position(struct deltabus_reader *reader,
                                              struct deltabus_position *read,
                                              uint64_t *published);

// Stores the position of a reader that resumes by name, durably.
enum deltabus_status deltabus_reader_store_position(struct deltabus_reader *reader);

// Has a replica take its tables from the newest snapshot, if that skips `at_least` so many blocks, and tells `skipped`
// how many it has skipped, or 0. No callback sees those. Its tables, views and quotes go on working. This also gets it
// going again once its next blocks have been pruned.
enum deltabus_status deltabus_replica_skip_ahead(struct deltabus_reader *replica,
                                                 uint64_t at_least,
                                                 uint64_t *skipped);

// Tells whether the partition has a writer. This makes system calls, so ask when a poll is empty.
enum deltabus_status deltabus_reader_writer_state(struct deltabus_reader *reader,
                                                  enum deltabus_writer_state *out);

// From a callback of `deltabus_reader_poll`, ends that poll after the block at hand. The next poll goes on from there.
enum deltabus_status deltabus_reader_stop_poll(const struct deltabus_reader *reader);

// Takes the blocks that are published, up to `limit` or if that is 0 `DELTABUS_POLL_LIMIT`, and never
// waits. A replica then publishes its views. `count` gets the number of blocks, also before a
// failure, once the callbacks have returned. `count` and `handlers` may be null.
enum deltabus_status deltabus_reader_poll(struct deltabus_reader *reader,
                                          size_t limit,
                                          const struct deltabus_handlers *handlers,
                                          size_t *count);

// Attaches a standby: a replica of every table, which can become the writer once no other holds the partition.
// A writer that is merely paused is never displaced. On a memory-only bus it is gating. `options` may be null.
enum deltabus_status deltabus_standby_open(const struct deltabus_bus *bus,
                                           const char *partition,
                                           const struct deltabus_reader_options *options,
                                           struct deltabus_reader **out);

// Takes the partition if nobody holds it and every block has been applied, and tells `claimed` whether the standby
// now holds it. Call it between polls: it enters the kernel at most once a millisecond.
enum deltabus_status deltabus_standby_try_claim(struct deltabus_reader *standby,
                                                bool *claimed);

// Polls a standby until it has the partition and has applied every block, and gives the writer that it becomes.
// Ask that writer for its own handles of the tables. `options` and `handlers` may be null.
//
// After `DELTABUS_TIMED_OUT` it is a standby as before. Once it has become the writer, or has failed to, its handle
// can only be closed. Its views and quotes go on with each block of the writer.
enum deltabus_status deltabus_standby_take_over(struct deltabus_reader *standby,
                                                const struct deltabus_writer_options *options,
                                                const struct deltabus_handlers *handlers,
                                                int64_t timeout_ns,
                                                struct deltabus_writer **out);

// Gives up the partition as `deltabus_writer_close` does, and gives a standby that has the writer's tables. So writers
// can take turns without loading them each time. The writer's handle can then only be closed.
enum deltabus_status deltabus_writer_step_down(struct deltabus_writer *writer,
                                               struct deltabus_reader **out);

// Connects to the service of a partition, and waits for one if there is none yet. The layouts are those of a
// command and of a reply, and may lack fields at their ends. `options` may be null.
enum deltabus_status deltabus_client_open(const struct deltabus_bus *bus,
                                          const char *partition,
                                          const struct deltabus_layout *command,
                                          const struct deltabus_layout *reply,
                                          const struct deltabus_client_options *options,
                                          struct deltabus_client **out);

// Sends a command, and tells `sequence`, which may be null, its number. It never waits. If it fails, as with
// `DELTABUS_INBOX_FULL`, nothing was sent.
enum deltabus_status deltabus_client_send(struct deltabus_client *client,
                                          const void *command,
                                          size_t size,
                                          uint64_t *sequence);

// Tells `found` whether the next reply has come, and if so takes it into `reply` and `answer`.
enum deltabus_status deltabus_client_poll(struct deltabus_client *client,
                                          void *reply,
                                          size_t size,
                                          struct deltabus_answer *answer,
                                          bool *found);

// Waits for the next reply, and takes it into `reply` and `answer`. After `DELTABUS_TIMED_OUT` the command is
// still in flight: wait again, and do not send it again.
enum deltabus_status deltabus_client_wait(struct deltabus_client *client,
                                          void *reply,
                                          size_t size,
                                          int64_t timeout_ns,
                                          struct deltabus_answer *answer);

// Sends a command, and waits for its reply as `deltabus_client_wait` does. No other may be in flight.
enum deltabus_status deltabus_client_call(struct deltabus_client *client,
                                          const void *command,
                                          size_t command_size,
                                          void *reply,
                                          size_t reply_size,
                                          int64_t timeout_ns,
                                          struct deltabus_answer *answer);

// Tells where the client stands.
enum deltabus_status deltabus_client_get_progress(const struct deltabus_client *client,
                                                  struct deltabus_client_progress *out);

// Gives the replies from `sequence` on again, as for a named client that has died before it could act on them.
// Every reply that was never taken is still there.
enum deltabus_status deltabus_client_rewind(struct deltabus_client *client,
                                            uint64_t sequence);

// Leaves, and frees the client. The service remembers a named one.
void deltabus_client_close(struct deltabus_client *client);

// Leaves, frees the client, and has the service forget its name and its replies.
void deltabus_client_retire(struct deltabus_client *client);

// Attaches to the partitions that there are, with their books as they are now.
enum deltabus_status deltabus_books_open(const struct deltabus_bus *bus, struct deltabus_books **out);

// Attaches to the partitions that have appeared since the last time. This makes system calls, so call it now
// and then.
enum deltabus_status deltabus_books_discover(struct deltabus_books *books);

// Sets whether a book of several venues includes those that are stale, outdated or do not trade. At first it does not.
enum deltabus_status deltabus_books_include_all(struct deltabus_books *books,
                                                bool includes_all);

// Applies the blocks that are published, in order of commit time, up to `limit` or if that is 0
// `DELTABUS_POLL_LIMIT`. `count`, which may be null, gets their number, or 0 after a failure.
//
// After each block it calls `on_change`, unless that is null, with every symbol that the block
// concerns. `on_change` may read and list the books, and use any other handle. Any other call on
// `books`, even `deltabus_books_close`, does nothing and returns `DELTABUS_OUT_OF_TURN`.
enum deltabus_status deltabus_books_poll(struct deltabus_books *books,
                                         size_t limit,
                                         void (*on_change)(void *context, const char *symbol),
                                         void *context,
                                         size_t *count);

// Copies up to `capacity` listings, in order of symbol and venue, and tells `total` how many there
// are in all.
enum deltabus_status deltabus_books_list(const struct deltabus_books *books,
                                         struct deltabus_listing *out,
                                         size_t capacity,
                                         size_t *total);

// Counts the partitions that have a live writer, and those that have lost theirs to a crash. Either
// pointer may be null. This makes system calls.
enum deltabus_status deltabus_books_writers(struct deltabus_books *books, size_t *live, size_t *dead);

// Detaches and frees the books. From their own callback, this frees nothing and returns
// `DELTABUS_OUT_OF_TURN`: close them after the poll has returned.
enum deltabus_status deltabus_books_close(struct deltabus_books *books);

// Makes a view of a replica, given any of its tables. From now on each poll publishes a picture,
// which takes another 1.5 times the tables' memory.
enum deltabus_status deltabus_view_open(struct deltabus_reader *replica,
                                        const struct deltabus_table *table,
                                        struct deltabus_view **out);

// Makes another view of the same replica, with the newest picture.
enum deltabus_status deltabus_view_clone(const struct deltabus_view *view, struct deltabus_view **out);

// Takes the newest picture, with no lock, and tells `block`, which may be null, the last block in it.
enum deltabus_status deltabus_view_refresh(struct deltabus_view *view, struct deltabus_block *block);

// Frees a view.
void deltabus_view_close(struct deltabus_view *view);

// Has a replica keep one instrument's best bid and ask up to date, after every block.
enum deltabus_status deltabus_quotes_open(struct deltabus_reader *replica,
                                          const struct deltabus_table *table,
                                          uint32_t instrument,
                                          struct deltabus_quotes **out);

// Gives the highest bid and the lowest ask after the last block that the replica applied. Either
// pointer may be null.
enum deltabus_status deltabus_quotes_load(const struct deltabus_quotes *quotes,
                                          struct deltabus_level *bid,
                                          struct deltabus_level *ask);

// Gives the whole quote after the last block that the replica applied.
enum deltabus_status deltabus_quotes_get(const struct deltabus_quotes *quotes, struct deltabus_quote *out);

// Frees a handle of quotes.
void deltabus_quotes_close(struct deltabus_quotes *quotes);

// A writer's rows, with the changes of its open block.
struct deltabus_rows deltabus_writer_rows(const struct deltabus_writer *writer,
                                          const struct deltabus_table *table);

// A replica's rows, as of the last block that it applied.
struct deltabus_rows deltabus_replica_rows(const struct deltabus_reader *replica,
                                           const struct deltabus_table *table);

// The rows in a view's picture of any table of its replica.
struct deltabus_rows deltabus_view_rows(const struct deltabus_view *view, const struct deltabus_table *table);

// Tells `found` whether a row has the key, and if so copies it to `out`, which may be the key
// itself. `deltabus_delete` says what a key is.
enum deltabus_status deltabus_rows_get(struct deltabus_rows rows,
                                       const void *key,
                                       size_t key_size,
                                       void *out,
                                       size_t size,
                                       bool *found);

// Counts the rows.
enum deltabus_status deltabus_rows_count(struct deltabus_rows rows, size_t *count);

// Copies up to `capacity` rows of `size` bytes each to `out`, in no particular order, and tells
// `count` how many. `ids`, unless it is null, gets as many row ids.
enum deltabus_status deltabus_rows_copy(struct deltabus_rows rows,
                                        void *out,
                                        size_t size,
                                        uint64_t *ids,
                                        size_t capacity,
                                        size_t *count);

// Gives a table a secondary index on the fields of these names, unless it has the same one. Every replica and view
// then has it too. A `unique` index makes a change fail with `DELTABUS_DUPLICATE_KEY` if another row has its values.
// No block may be open.
enum deltabus_status deltabus_index_create(struct deltabus_writer *writer,
                                           const struct deltabus_table *table,
                                           const char *name,
                                           const char *const *fields,
                                           size_t field_count,
                                           bool unique);

// Removes a secondary index of a table. No block may be open.
enum deltabus_status deltabus_index_drop(struct deltabus_writer *writer,
                                         const struct deltabus_table *table,
                                         const char *name);

// Copies up to `capacity` rows in the order of an index to `out`, as `deltabus_rows_copy` does. They are those in
// `range`, or if that is null all. Rows that agree in the index's fields come in the order of the table's key.
enum deltabus_status deltabus_index_copy(struct deltabus_rows rows,
                                         const char *index,
                                         const struct deltabus_range *range,
                                         void *out,
                                         size_t size,
                                         uint64_t *ids,
                                         size_t capacity,
                                         size_t *count);

// One instrument's book in a table of orders or of price levels. It is empty if it has no rows.
struct deltabus_book deltabus_rows_book(struct deltabus_rows rows, uint32_t instrument);

// A symbol's book at a venue. With a null venue it is all of them as one, which allocates if there
// are several, and then leaves out those that are stale, outdated or do not trade. Using it gives
// `DELTABUS_NOT_FOUND` while the bus has no such book.
struct deltabus_book deltabus_books_book(const struct deltabus_books *books,
                                         const char *symbol,
                                         const char *venue);

// Gives a book's highest bid and lowest ask. Either pointer may be null.
enum deltabus_status deltabus_book_best(struct deltabus_book book,
                                        struct deltabus_level *bid,
                                        struct deltabus_level *ask);

// Tells whether a book is crossed or stale, or leaves venues out.
enum deltabus_status deltabus_book_condition(struct deltabus_book book, struct deltabus_condition *out);

// Copies up to `capacity` levels of one side, best first, and tells `count` how many.
enum deltabus_status deltabus_book_depth(struct deltabus_book book,
                                         uint8_t side,
                                         struct deltabus_level *out,
                                         size_t capacity,
                                         size_t *count);

// Copies up to `capacity` orders at one price, first in line first, and tells `count` how many.
enum deltabus_status deltabus_book_queue(struct deltabus_book book,
                                         uint8_t side,
                                         struct deltabus_decimal price,
                                         struct deltabus_order *out,
                                         size_t capacity,
                                         size_t *count);

// Gives the number and the total size of the orders ahead of one. Either pointer may be null. It
// returns `DELTABUS_MISSING_KEY` if the book has no such order.
enum deltabus_status deltabus_book_place(struct deltabus_book book,
                                         uint64_t id,
                                         uint32_t *orders_ahead,
                                         struct deltabus_wide_decimal *size_ahead);

// Call this after each poll of `sources`, with the sum of their counts. If that `work` is 0, it waits until one of
// them may have more, or returns `DELTABUS_OK` and tells `timed_out`, which may be null, once `timeout_ns` has passed.
// With `DELTABUS_WAIT_SLEEP` the thread is woken by whoever brings the work, from any process.
enum deltabus_status deltabus_waiter_wait(struct deltabus_waiter *waiter,
                                          size_t work,
                                          const struct deltabus_source *sources,
                                          size_t source_count,
                                          int64_t timeout_ns,
                                          bool *timed_out);

// Makes a notifier, and gives its `descriptor`. Never read or close that. It is readable until it is first armed.
enum deltabus_status deltabus_notifier_open(int *descriptor,
                                            struct deltabus_notifier **out);

// Makes the descriptor unreadable until one of `sources` may have work, which can be at once. Call this after each
// poll of them. The descriptor also becomes readable for nothing, about once a second.
enum deltabus_status deltabus_notifier_arm(struct deltabus_notifier *notifier,
                                           const struct deltabus_source *sources,
                                           size_t source_count);

// Frees a notifier, and closes its descriptor.
void deltabus_notifier_close(struct deltabus_notifier *notifier);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* DELTABUS_H */
