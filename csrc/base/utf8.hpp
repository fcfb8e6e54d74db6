// UTF-8 encoding and decoding. Surrogates are treated as ordinary code points.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace cc12m::utf8 {

// Returns the code point at `position` and advances `position` past it. Malformed input gives an
// unspecified code point, but never causes a read past the end of `text`.
inline char32_t decode(std::string_view text, std::size_t& position) {
  const auto lead_byte = static_cast<unsigned char>(text[position++]);
  if (lead_byte < 0x80) return lead_byte;
  // The lead byte is 11110xxx before 3 continuation bytes, 1110xxxx before 2, 110xxxxx before 1.
  // Each continuation byte is 10xxxxxx, and adds 6 bits.
  int continuation_count = lead_byte >= 0xF0 ? 3 : lead_byte >= 0xE0 ? 2 : 1;
  char32_t code_point = lead_byte & (0x3Fu >> continuation_count);
  for (; continuation_count > 0 && position < text.size(); --continuation_count) {
    code_point = code_point << 6 | (static_cast<unsigned char>(text[position++]) & 0x3Fu);
  }
  return code_point;
}

// Appends the UTF-8 encoding of `code_point`, which is 1 to 4 bytes, to `text`.
inline void append(char32_t code_point, std::string& text) {
  constexpr char32_t kLeadBytePrefixes[] = {0x00, 0xC0, 0xE0, 0xF0};
  const int continuation_count = code_point < 0x80      ? 0
                                 : code_point < 0x800   ? 1
                                 : code_point < 0x10000 ? 2
                                                        : 3;
  text.push_back(static_cast<char>(kLeadBytePrefixes[continuation_count] |
                                   code_point >> 6 * continuation_count));
  for (int remaining = continuation_count - 1; remaining >= 0; --remaining) {
    text.push_back(static_cast<char>(0x80 | (code_point >> 6 * remaining & 0x3F)));
  }
}

// Returns whether Python's str.split() treats `c` as whitespace.
inline bool is_python_space(char32_t c) {
  if (c < 0x80) return c <= 0x20 && (c >= 0x1C || (c >= 0x09 && c <= 0x0D));
  return c == 0x85 || c == 0xA0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 ||
         c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

// Removes trailing whitespace, like Python's str.rstrip().
inline std::string_view rstrip(std::string_view text) {
  while (!text.empty()) {
    std::size_t last = text.size() - 1;
    // Skip continuation bytes (10xxxxxx), to find the first byte of the last code point.
    while (last > 0 && (static_cast<unsigned char>(text[last]) & 0xC0) == 0x80) --last;
    if (std::size_t position = last; !is_python_space(decode(text, position))) break;
    text = text.substr(0, last);
  }
  return text;
}

}  // namespace cc12m::utf8
