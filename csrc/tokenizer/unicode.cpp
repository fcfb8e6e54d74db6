#include "tokenizer/unicode.hpp"

#include <algorithm>
#include <iterator>
#include <string_view>
#include <utility>

#include "base/utf8.hpp"
#include "tokenizer/unicode_tables.hpp"

namespace cc12m::unicode {
namespace {

constexpr char32_t kCapitalSigma = 0x3A3;
constexpr char32_t kFinalSigma = 0x3C2;
constexpr char32_t kDottedCapitalI = 0x130;
constexpr char32_t kCombiningDot = 0x307;

// Returns the lower-case form of a non-ASCII code point. ASCII is returned unchanged.
char32_t to_lower(char32_t c) {
  const CaseRange* range = std::partition_point(std::begin(kCapitals), std::end(kCapitals),
                                                [c](const CaseRange& r) { return r.last < c; });
  if (range == std::end(kCapitals) || c < range->first || (c - range->first) % range->step != 0) {
    return c;
  }
  return static_cast<char32_t>(static_cast<int>(c) + range->shift);
}

// An approximation for the final-sigma rule that covers Latin, Greek and Cyrillic.
bool is_cased(char32_t c) {
  return (c >= 'a' && c <= 'z') || (c >= 0xDF && c <= 0x24F) || (c >= 0x3AC && c <= 0x481) ||
         to_lower(c) != c;
}

// Returns whether Java's final-sigma rule skips `c`: it is not a letter and does not end a word.
bool is_case_ignorable(char32_t c) {
  return c == '-' || c == '_' || c == '.' || c == '\'' || (c >= '0' && c <= '9') ||
         (c >= 0x300 && c <= 0x36F);
}

bool is_followed_by_letter(std::string_view text, std::size_t position) {
  while (position < text.size()) {
    const char32_t c = utf8::decode(text, position);
    if (!is_case_ignorable(c)) return is_cased(c);
  }
  return false;
}

template <std::size_t N>
Span<Range> to_span(const Range (&ranges)[N]) {
  return {ranges, N};
}

}  // namespace

std::vector<lexer::CharacterClass> build_character_classes() {
  return {{"letter", to_span(kLetters)},
          {"mark", to_span(kMarks)},
          {"digit", to_span(kDigits)},
          {"symbol", to_span(kSymbols)}};
}

void to_lower_in_place(std::string& text) {
  unsigned char combined_bits = 0;
  for (char& c : text) {
    combined_bits |= static_cast<unsigned char>(c);
    c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  if (combined_bits < 0x80) return;  // All bytes are ASCII.

  const std::string original = std::exchange(text, {});
  bool after_letter = false;
  for (std::size_t position = 0; position < original.size();) {
    const char32_t c = utf8::decode(original, position);
    const bool is_final_sigma =
        c == kCapitalSigma && after_letter && !is_followed_by_letter(original, position);
    utf8::append(is_final_sigma ? kFinalSigma : to_lower(c), text);
    if (c == kDottedCapitalI) utf8::append(kCombiningDot, text);
    if (!is_case_ignorable(c)) after_letter = is_cased(c);
  }
}

}  // namespace cc12m::unicode
