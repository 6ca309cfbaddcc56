// Reads the one attribute of each operator: a line of words that says which op to call, and how. `_words.py` writes it,
// and lists the words. Saved models hold such lines, so a word's meaning never changes.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "paddle/utils/any.h"
#include "tensors.h"

namespace shim {

inline std::string_view take(std::string_view &text, char separator) {
    std::string_view first = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), first.size() + 1));
    return first;
}

inline int64_t number(std::string_view text) {
    int64_t value = 0;
    auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end()) fail(OARLOCK_BAD_BUNDLE, "no number: " + std::string(text));
    return value;
}

inline std::vector<int64_t> numbers(std::string_view text) {
    std::vector<int64_t> values;
    while (!text.empty()) values.push_back(number(take(text, ',')));
    return values;
}

enum Role : char { CONSTANT = 'c', NEEDS_GRADIENT = 'g', MAY_NEED_GRADIENT = 'p', OMITTED = 'o' };

struct Argument {
    char letter;
    oarlock_value value;
    std::vector<int64_t> integers;  // A list, or the sizes and then the strides of a view.
    std::string string;
    bool written = false, is_view = false;
    phi::DataType dtype = phi::DataType::UNDEFINED;  // Of a tensor in a graph, when that was built.
    std::vector<int64_t> shape;                      // Likewise.

    bool is_input() const { return letter == CONSTANT || has_gradient(); }
    bool has_gradient() const { return letter == NEEDS_GRADIENT || letter == MAY_NEED_GRADIENT; }
};

struct Result {
    bool is_new;
    int32_t argument;  // As in `oarlock_result`.
};

// What a graph declares for an output of an operator.
struct Output {
    phi::DataType dtype, dtype_in_half;
    std::vector<int64_t> shape;
};

inline const std::string &attribute_of(const std::vector<paddle::any> &attributes) {
    return paddle::any_cast<const std::string &>(attributes.at(0));
}

// It borrows from its text.
struct Call {
    std::string_view key;
    std::vector<Argument> arguments;
    std::vector<Result> results;
    std::vector<Output> outputs;  // None in dygraph.
    bool has_half = false;

    explicit Call(std::string_view text) {
        key = take(text, ' ');
        arguments.reserve(std::count(text.begin(), text.end(), ' ') + 1);
        while (!text.empty()) {
            std::string_view word = take(text, ' ');
            if (!word.empty()) read(word[0], word.substr(1));
        }
    }

private:
    Argument &add(char letter, oarlock_value value) { return arguments.emplace_back(Argument{letter, value, {}, {}}); }

    void declare(std::string_view type) {
        phi::DataType dtype = paddle_dtype(take(type, ':'));
        outputs.push_back({dtype, dtype, numbers(type)});
    }

    void read(char letter, std::string_view rest) {
        switch (letter) {
        case CONSTANT:
        case NEEDS_GRADIENT:
        case MAY_NEED_GRADIENT:
            add(letter, oarlock_tensor(nullptr)).written = !rest.empty();
            break;
        case 'v':
            arguments.at(arguments.size() - 1).is_view = true;
            arguments.back().integers = numbers(rest);
            break;
        case OMITTED:
        case 'n':
            add(letter, oarlock_none());
            break;
        case 'i':
            add(letter, oarlock_int(number(rest)));
            break;
        case 'b':
            add(letter, oarlock_bool(number(rest)));
            break;
        case 'f': {
            int64_t bits = number(rest);
            std::memcpy(&add(letter, oarlock_float(0)).value.as.real, &bits, sizeof bits);
            break;
        }
        case 's': {
            Argument &added = add(letter, oarlock_none());
            while (!rest.empty()) added.string += static_cast<char>(number(take(rest, ',')));
            added.value = oarlock_string(added.string.c_str());
            break;
        }
        case 'l': {
            Argument &added = add(letter, oarlock_none());
            added.integers = numbers(rest);
            added.value = oarlock_ints(added.integers.data(), added.integers.size());
            break;
        }
        case 'N':
            results.push_back({false, -1});
            break;
        case 'A':
            results.push_back({false, static_cast<int32_t>(number(rest))});
            break;
        case 'T':
            results.push_back({true, -1});
            if (!rest.empty()) declare(rest);
            break;
        case 'W':
            declare(rest);
            break;
        case 'H':
            has_half = true;
            outputs.at(outputs.size() - 1).dtype_in_half = paddle_dtype(rest);
            break;
        case '#':
            arguments.at(arguments.size() - 1).dtype = paddle_dtype(take(rest, '['));
            arguments.back().shape = numbers(take(rest, ']'));
            break;
        case '@':
            break;
        default:
            fail(OARLOCK_BAD_BUNDLE, "an Oarlock operator's attribute is damaged, or from a later release");
        }
    }
};

}  // namespace shim
