// Zero-copy string splitting.
#pragma once

#include <cstddef>
#include <string_view>

namespace cc12m::meteor {

// Splits `text` at `separator` and calls `visit(part)` for each non-empty part.
template <class Char, class Visit>
void for_each_part(std::basic_string_view<Char> text, Char separator, Visit visit) {
  for (std::size_t begin = 0, end; begin < text.size(); begin = end + 1) {
    // A plain loop is faster than memchr, because the parts are short.
    for (end = begin; end < text.size() && text[end] != separator;) ++end;
    if (end > begin) visit(text.substr(begin, end - begin));
  }
}

}  // namespace cc12m::meteor
