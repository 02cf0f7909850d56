// Follows a live `deltabus feed` until it ends, and then prints one symbol's book as JSON.
//
//     c++ -std=c++17 follow.cpp $(pkg-config --cflags --libs deltabus) -o follow && ./follow desk AAPL

#include <deltabus.h>

#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void check(deltabus_status status) {
    if (status != DELTABUS_OK) throw std::runtime_error(deltabus_last_error());
}

// Opens a handle that closes itself.
template <typename Handle, typename Closed, typename Open, typename... Arguments>
auto own(Closed (*close)(Handle *), Open open, Arguments... arguments) {
    Handle *handle;
    check(open(arguments..., &handle));
    return std::unique_ptr<Handle, decltype(close)>(handle, close);
}

std::string quoted(deltabus_wide_decimal number) {
    char text[DELTABUS_DECIMAL_TEXT_BYTES];
    check(deltabus_wide_decimal_format(number, text, sizeof text));
    return '"' + std::string(text) + '"';
}

std::string quoted(deltabus_decimal number) { return quoted(deltabus_decimal_widen(number)); }

// Returns once the bus has books, nobody writes them, and all that was written is applied.
void follow(deltabus_books *books) {
    auto waiter = own(deltabus_waiter_close, deltabus_waiter_open, DELTABUS_WAIT_SLEEP);
    // Asking before the poll means that a writer's last blocks are not left behind.
    for (bool has_ended = false;;) {
        size_t blocks, writers, listings;
        check(deltabus_books_poll(books, 0, nullptr, nullptr, &blocks));
        if (blocks == 0) {
            if (has_ended) return;
            check(deltabus_books_discover(books));
            check(deltabus_books_writers(books, &writers, nullptr));
            check(deltabus_books_list(books, nullptr, 0, &listings));
            has_ended = listings > 0 && writers == 0;
        }
        check(deltabus_waiter_after(waiter.get(), blocks));
    }
}

std::vector<deltabus_level> depth(deltabus_book book, uint8_t side) {
    for (std::vector<deltabus_level> levels(16);; levels.resize(2 * levels.size())) {
        size_t count;
        check(deltabus_book_depth(book, side, levels.data(), levels.size(), &count));
        if (count < levels.size()) {
            levels.resize(count);
            return levels;
        }
    }
}

void print_queue(deltabus_book book, uint8_t side, const deltabus_level &level) {
    std::vector<deltabus_order> queue(level.orders);
    size_t count;
    check(deltabus_book_queue(book, side, level.price, queue.data(), queue.size(), &count));
    for (size_t i = 0; i < count; i++) {
        std::cout << (i ? "," : "") << R"({"id":)" << queue[i].id << R"(,"size":)" << quoted(queue[i].size) << '}';
    }
}

void print_side(deltabus_book book, uint8_t side) {
    const char *comma = "";
    for (const deltabus_level &level : depth(book, side)) {
        std::cout << comma << R"({"price":)" << quoted(level.price) << R"(,"size":)" << quoted(level.size)
                  << R"(,"orders":)" << level.orders << R"(,"queue":[)";
        // A feed without order ids has no queues.
        if (level.orders > 0) print_queue(book, side, level);
        std::cout << "]}";
        comma = ",";
    }
}

}  // namespace

int main(int count, char **arguments) try {
    if (count != 3) {
        std::cerr << "usage: follow BUS SYMBOL\n";
        return 2;
    }
    auto bus = own(deltabus_bus_close, deltabus_bus_open, arguments[1], nullptr);
    auto books = own(deltabus_books_close, deltabus_books_open, bus.get());
    follow(books.get());

    deltabus_book book = deltabus_books_book(books.get(), arguments[2], nullptr);
    check(deltabus_book_best(book, nullptr, nullptr));
    std::cout << R"({"symbol":")" << arguments[2] << R"(","bids":[)";
    print_side(book, DELTABUS_SIDE_BID);
    std::cout << R"(],"asks":[)";
    print_side(book, DELTABUS_SIDE_ASK);
    std::cout << "]}\n";
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
