#include "meteor/word.hpp"

#include <string>
#include <utility>

#include "base/utf8.hpp"
#include "meteor/stemmer.hpp"

namespace cc12m::meteor {
namespace {

// WordNet's suffix detachment rules for nouns, verbs and adjectives, from morphy(7WN),
// deduplicated.
constexpr std::pair<std::string_view, std::string_view> kDetachments[] = {
    {"s", ""},      {"ses", "s"}, {"xes", "x"}, {"zes", "z"}, {"ches", "ch"}, {"shes", "sh"},
    {"men", "man"}, {"ies", "y"}, {"es", "e"},  {"es", ""},   {"ed", "e"},    {"ed", ""},
    {"ing", "e"},   {"ing", ""},  {"er", ""},   {"est", ""},  {"er", "e"},    {"est", "e"}};

bool ends_with(std::string_view word, std::string_view suffix) {
  return word.size() >= suffix.size() && word.substr(word.size() - suffix.size()) == suffix;
}

// Meteor uses the first base form that is in WordNet, regardless of its part of speech.
Id find_regular_base_form(std::string_view word, const MeteorIndex& index) {
  if (word.size() <= 2 || ends_with(word, "ss")) return kNoId;
  for (const auto& [suffix, ending] : kDetachments) {
    if (!ends_with(word, suffix)) continue;
    const Id base = index.find(std::string(word, 0, word.size() - suffix.size()).append(ending));
    if (index.synsets(base).size() > 0) return base;
  }
  return kNoId;
}

std::vector<Cell> collect_synsets(std::string_view word_text, Id id, const MeteorIndex& index) {
  std::vector<Cell> synsets;
  const auto add_synsets = [&](Id word) {
    const Span<Cell> word_synsets = index.synsets(word);
    synsets.insert(synsets.end(), word_synsets.begin(), word_synsets.end());
  };
  add_synsets(id);
  for (const Id base : index.base_forms(id)) add_synsets(base);
  if (index.base_forms(id).size() == 0) add_synsets(find_regular_base_form(word_text, index));
  return synsets;
}

std::u16string to_utf16(std::string_view text) {
  std::u16string code_units;
  for (std::size_t position = 0; position < text.size();) {
    const char32_t c = utf8::decode(text, position);
    // A code point above 0xFFFF becomes a high surrogate and a low surrogate, with 10 bits each.
    if (c > 0xFFFF) code_units += static_cast<char16_t>(0xD800 + ((c - 0x10000) >> 10));
    code_units += static_cast<char16_t>(c > 0xFFFF ? 0xDC00 + (c & 0x3FF) : c);
  }
  return code_units;
}

std::uint32_t compute_java_hash(std::u16string_view code_units) {
  std::uint32_t hash = 0;
  for (const char16_t unit : code_units) hash = 31 * hash + unit;
  return hash;
}

}  // namespace

Word look_up_word(std::string_view word_text, const MeteorIndex& index) {
  const std::u16string code_units = to_utf16(word_text);
  const Id id = index.find(word_text);
  return {compute_java_hash(code_units),
          compute_java_hash(stem(code_units)),
          id,
          index.extend_phrase(kEmptyPhrase, id),
          index.has_flag(id, kFunctionWord),
          collect_synsets(word_text, id, index)};
}

}  // namespace cc12m::meteor
