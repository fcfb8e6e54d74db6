// The rules and character classes reproduce the observed output of Meteor 1.5.
#include "meteor/normalizer.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/utf8.hpp"
#include "meteor/split.hpp"
#include "tokenizer/unicode.hpp"

namespace cc12m::meteor {
namespace {

using Text = std::u32string;
using View = std::u32string_view;

bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }
bool is_ascii_lower(char32_t c) { return c >= 'a' && c <= 'z'; }

// Returns whether `c` is a Latin or Cyrillic letter. Any other letter, such as Greek or Chinese,
// becomes a separate word.
bool is_letter(char32_t c) {
  if (c < 0x80) return is_ascii_lower(c | 0x20);  // Setting this bit lower-cases ASCII.
  return (c >= 0xC0 && c <= 0x17E && c != 0xD7 && c != 0xF7) || (c >= 0x400 && c <= 0x527) ||
         (c >= 0x1D00 && c <= 0x1D7F) || (c >= 0xA640 && c <= 0xA66E) ||
         (c >= 0xA67E && c <= 0xA697);
}

bool is_alphanumeric(char32_t c) { return is_letter(c) || is_digit(c); }

bool is_unicode_space(char32_t c) {
  return c == 0xA0 || (c >= 0x2000 && c <= 0x200A) || c == 0x202F || c == 0x205F || c == 0x3000;
}

bool is_one_of(char32_t c, View characters) { return characters.find(c) != View::npos; }

template <bool (*predicate)(char32_t)>
bool is_not(char32_t c) {
  return !predicate(c);
}

// Like Java's String.trim, which also removes control characters.
std::string_view trim(std::string_view text) {
  const auto is_blank = [](unsigned char c) { return c <= ' '; };
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

std::string to_utf8(View text) {
  std::string bytes;
  for (const char32_t c : text) utf8::append(c, bytes);
  return bytes;
}

// Inserts spaces around symbols and runs of dots. Commas, quotes, hyphens and single dots depend on
// the adjacent characters, and are handled by later rules.
Text isolate_symbols(std::string_view caption) {
  Text text = U" ";
  for (std::size_t position = 0; position < caption.size();) {
    const char32_t c = utf8::decode(caption, position);
    if (c == '.' && position < caption.size() && caption[position] == '.') {
      const std::size_t end = std::min(caption.find_first_not_of('.', position), caption.size());
      text.append(U" .").append(end - position, '.') += ' ';
      position = end;
    } else if (is_alphanumeric(c) || is_one_of(c, U" .,'-\v")) {
      text += c;
    } else if (is_one_of(c, U"`\u2018\u2019")) {
      text += '\'';
    } else if (is_one_of(c, U"\t\n\f\r")) {
      text += ' ';
    } else {
      // Curly double quotes become ", and an en dash becomes a hyphen.
      text += {' ', is_one_of(c, U"\u201C\u201D") ? U'"' : c == U'\u2013' ? U'-' : c, ' '};
    }
  }
  return text += ' ';
}

void replace_all(Text& text, View from, View to) {
  Text result;
  std::size_t copied_end = 0;
  for (std::size_t position; (position = text.find(from, copied_end)) != Text::npos;
       copied_end = position + from.size()) {
    result.append(text, copied_end, position - copied_end) += to;
  }
  if (copied_end > 0) text = std::move(result.append(text, copied_end));
}

// Replaces `mark` where the previous character satisfies `before` and the next one satisfies
// `after`.
struct ContextRule {
  bool (*before)(char32_t);
  char32_t mark;
  bool (*after)(char32_t);
  View replacement;
};

// As in regex substitution, matches do not overlap, and a match includes both adjacent characters.
// So `a-b-c` becomes `a b-c`.
void apply_rule(const ContextRule& rule, Text& text) {
  Text result;
  std::size_t copied_end = 0;
  for (std::size_t position = 1; (position = text.find(rule.mark, position)) < text.size() - 1;
       ++position) {
    if (!rule.before(text[position - 1]) || !rule.after(text[position + 1])) continue;
    result.append(text, copied_end, position - copied_end) += rule.replacement;
    copied_end = position + 1;
    position += 2;
  }
  if (copied_end > 0) text = std::move(result.append(text, copied_end));
}

constexpr ContextRule kCommaRules[] = {
    {is_not<is_digit>, ',', is_not<is_digit>, U" , "},
    {is_digit, ',', is_not<is_digit>, U" , "},
    {is_not<is_digit>, ',', is_digit, U" , "},
};

constexpr ContextRule kHyphenAndApostropheRules[] = {
    {[](char32_t c) { return is_alphanumeric(c) || c == '.'; }, '-', is_alphanumeric, U" "},
    {is_not<is_letter>, '\'', is_not<is_letter>, U" ' "},
    {is_not<is_alphanumeric>, '\'', is_letter, U" ' "},
    {is_letter, '\'', is_not<is_letter>, U" ' "},
    {is_letter, '\'', is_letter, U" '"},
    {is_digit, '\'', [](char32_t c) { return c == 's'; }, U" '"},
};

// Appends `word` to `text`. A final dot is split off if it appears to end a sentence, and all dots
// are removed from an acronym. `next` is the first character of the next word.
void append_word(View word, char32_t next, const MeteorIndex& index, Text& text) {
  const View stem = word.substr(0, word.size() - 1);
  if (word.back() != '.' || stem.empty() || stem.back() == '.') {
    text += word;
  } else if (is_one_of('.', stem) && std::any_of(stem.begin(), stem.end(), is_letter)) {
    for_each_part(stem, U'.', [&](View part) { text += part; });
  } else {
    const Id id = index.find(to_utf8(stem));
    const bool keeps_dot = is_ascii_lower(next) || index.has_flag(id, kAbbreviation) ||
                           (is_digit(next) && index.has_flag(id, kAbbreviationBeforeNumber));
    text.append(stem) += keeps_dot ? U"." : U" .";
  }
  text += ' ';
}

Text normalize_dots(View text, const MeteorIndex& index) {
  std::vector<View> words;
  for_each_part(text, U' ', [&](View word) { words.push_back(word); });
  Text result;
  for (std::size_t i = 0; i < words.size(); ++i) {
    append_word(words[i], i + 1 < words.size() ? words[i + 1].front() : U' ', index, result);
  }
  return result;
}

}  // namespace

std::string_view normalize(std::string_view caption, const MeteorIndex& index,
                           std::string& buffer) {
  const auto is_plain = [](unsigned char c) {
    return is_ascii_lower(c) || c == ' ' || is_digit(c);
  };
  if (std::all_of(caption.begin(), caption.end(), is_plain)) return caption;

  Text text = isolate_symbols(trim(caption));
  for (const ContextRule& rule : kCommaRules) apply_rule(rule, text);
  replace_all(text, U"''", U" \" ");
  replace_all(text, U"--", U"-");
  for (const ContextRule& rule : kHyphenAndApostropheRules) apply_rule(rule, text);
  text = normalize_dots(text, index);
  // This must follow normalize_dots: a dot before a no-break space must not depend on the next
  // word.
  std::replace_if(text.begin(), text.end(), is_unicode_space, U' ');

  buffer = to_utf8(text);
  unicode::to_lower_in_place(buffer);
  return trim(buffer);
}

}  // namespace cc12m::meteor
