// Stands in for the price type of itch-book, whose source distribution leaves that header out.
// itch-book only wraps, unwraps and prints a price, so this adds nothing to its time.
#pragma once

#include <cstddef>
#include <string>

namespace fixed_decimal {

struct PriceTag;

// A number that is not negative, with `Scale` decimal places.
template <std::size_t Scale, typename Tag, typename Units>
class Fixed {
  public:
    static constexpr Fixed from_raw(Units units) {
        Fixed value;
        value.units_ = units;
        return value;
    }

    constexpr Units raw() const { return units_; }

    std::string to_string() const {
        std::string digits = std::to_string(units_);
        if (digits.size() <= Scale) digits.insert(0, Scale + 1 - digits.size(), '0');
        return digits.insert(digits.size() - Scale, 1, '.');
    }

  private:
    Units units_ = 0;
};

}  // namespace fixed_decimal
