// What the tests share. Each test has a bus of its own, with a writer of the partition "p".

#include <deltabus.h>
#include <string.h>

typedef struct {
    uint64_t account;
    int64_t quantity;
} holding;

extern const deltabus_layout holding_layout;
extern deltabus_bus *bus;
extern deltabus_writer *writer;

void enlist(const char *name, void (*test)(void));
void expect(bool holds, const char *what, const char *file, int line);

// Defines a test, and lists it for main.
#define TEST(name) \
    static void name(void); \
    __attribute__((constructor)) static void enlist_##name(void) { enlist(#name, name); } \
    static void name(void)

#define EXPECT(condition) expect((condition), #condition, __FILE__, __LINE__)
#define OK(call) EXPECT((call) == DELTABUS_OK)
#define FAILS(call, status, words) EXPECT((call) == DELTABUS_##status && strstr(deltabus_last_error(), words))

// A pointer to a new struct, and its size.
#define ROW(type, ...) &(type){__VA_ARGS__}, sizeof(type)

const deltabus_table *declare(const char *name, const deltabus_layout *layout);
// A replica that has applied all that is published, and its handle of a table.
deltabus_reader *replica_of(const char *name, const deltabus_layout *layout, const deltabus_table **table);
size_t count_of(deltabus_rows rows);
// The account's quantity, or -1 if it has no row.
int64_t quantity_of(deltabus_rows rows, uint64_t account);
deltabus_decimal decimal(const char *text);
