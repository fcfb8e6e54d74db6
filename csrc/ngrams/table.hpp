// Dense integer ids for words and n-grams, so that counting needs no string comparisons.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/ragged.hpp"
#include "base/utf8.hpp"
#include "ngrams/interner.hpp"

namespace cc12m {

inline constexpr std::size_t kMaxOrder = 4;

// `ids[order - 1][position]` is the id of the n-gram that starts there. Ids start at 0 per order.
using NgramIds = std::array<std::vector<Id>, kMaxOrder>;

// Calls `visit(word)` for each word of Python's str.split(), which pycocoevalcap uses to count
// n-grams. It also splits a token such as "3 1/2" at its no-break space.
template <class Visit>
void for_each_word(std::string_view caption, Visit visit) {
  std::size_t start = 0;
  for (std::size_t position = 0; position < caption.size();) {
    const std::size_t end = position;
    if (!utf8::is_python_space(utf8::decode(caption, position))) continue;
    if (end > start) visit(caption.substr(start, end - start));
    start = position;
  }
  if (start < caption.size()) visit(caption.substr(start));
}

// An n-gram's key is the id of its first word and the id of its suffix, the remaining (n - 1)-gram.
inline std::uint64_t make_ngram_key(Id word, Id suffix_id) {
  return std::uint64_t{word} << 32 | suffix_id;
}

// A view of one caption's n-grams.
class Sentence {
 public:
  Sentence(const NgramIds& ids, std::size_t start, std::size_t length)
      : ids_(&ids), start_(start), length_(length) {}

  std::size_t length() const { return length_; }

  // Returns the ids of the n-grams of `order` words. `order` is in [1, kMaxOrder].
  Span<Id> ngrams(std::size_t order) const {
    return {(*ids_)[order - 1].data() + start_, length_ < order ? 0 : length_ - order + 1};
  }

 private:
  const NgramIds* ids_;
  std::size_t start_, length_;
};

// The distinct n-grams of a corpus. Immutable, so threads may share it.
class NgramTable {
 public:
  // The n-grams of one order above 1, sorted by (first word, suffix) and stored in CSR layout. An
  // n-gram's id is its index in `suffix_ids`.
  struct Level {
    std::vector<Id> word_offsets;
    std::vector<Id> suffix_ids;

    Id find(Id word, Id suffix_id) const;
  };
  using Levels = std::array<Level, kMaxOrder - 1>;

  // Throws std::invalid_argument if the arguments are inconsistent, since they may come from a
  // file.
  NgramTable(StringArray words, Levels levels);

  // Not copyable: `vocabulary_` holds views into `words_`.
  NgramTable(const NgramTable&) = delete;
  NgramTable& operator=(const NgramTable&) = delete;

  const StringArray& words() const { return words_; }
  const Levels& levels() const { return levels_; }

  // Returns the id of `word`, or kNoId if it is absent.
  Id find(std::string_view word) const { return vocabulary_.find(word); }

  // Returns the number of distinct n-grams of `order` words.
  Id size(std::size_t order) const {
    return static_cast<Id>(order == 1 ? words_.size() : levels_[order - 2].suffix_ids.size());
  }

 private:
  StringArray words_;
  Levels levels_;
  Interner<std::string_view> vocabulary_;
};

// Encodes captions with the ids of a table. N-grams that are not in the table get new, higher ids.
class NgramEncoder {
 public:
  explicit NgramEncoder(const NgramTable& table) : table_(table) {}

  // The result is valid until the next call. `caption` must outlive the encoder.
  Sentence encode(std::string_view caption);

 private:
  const NgramTable& table_;
  Interner<std::string_view> new_words_;
  std::array<Interner<std::uint64_t>, kMaxOrder - 1> new_ngrams_;
  NgramIds ids_;
};

}  // namespace cc12m
