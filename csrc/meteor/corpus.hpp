// Normalised captions for METEOR. Each distinct word and phrase is looked up in the index once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/ragged.hpp"
#include "meteor/index.hpp"
#include "meteor/word.hpp"
#include "ngrams/interner.hpp"

namespace cc12m::meteor {

// The word limit per caption: 40 times the length of the longest real captions, and small enough
// for a 16-bit Position.
inline constexpr std::size_t kMaxWords = 10'000;
using Position = std::uint16_t;

// Thrown for input that would take excessive time or memory. The message is shown to the user.
struct CaptionTooLongError : std::length_error {
  using std::length_error::length_error;
};

// A range of consecutive words in a caption.
struct WordRange {
  Position start, length;

  std::size_t end() const { return std::size_t{start} + length; }
};

// One occurrence of a term in a caption. A term is a word, or a phrase from the paraphrase table.
// Term ids are local to a corpus: words come first, starting at 0, followed by phrases.
struct Occurrence {
  Id term;
  WordRange range;
};

class Corpus {
 public:
  // `format_name(row)` names a caption in error messages. Throws CaptionTooLongError if a caption
  // has more than kMaxWords words.
  Corpus(const StringArray& captions, const MeteorIndex& index, std::size_t thread_count,
         const std::function<std::string(std::size_t)>& format_name);

  const std::vector<Word>& vocabulary() const { return vocabulary_; }
  // Returns a caption's words as indices into vocabulary().
  Span<Id> words(std::size_t row) const { return words_[row]; }
  Span<Occurrence> occurrences(std::size_t row) const { return occurrences_[row]; }

  std::size_t term_count() const { return vocabulary_.size() + phrases_.size(); }
  // The MeteorIndex id of each phrase that occurs in this corpus.
  const std::vector<Id>& phrases() const { return phrases_; }

  // Returns the term id for the MeteorIndex id `phrase`, or kNoId if it is not in this corpus.
  Id find_term(Id phrase) const {
    if (phrase >= has_phrase_.size() || !has_phrase_[phrase]) return kNoId;
    return static_cast<Id>(vocabulary_.size()) + phrase_indices_.find(phrase);
  }

 private:
  void find_phrases(const MeteorIndex& index, std::size_t thread_count);
  Id intern_phrase(Id phrase);

  std::vector<Word> vocabulary_;
  RaggedArray<Id> words_;
  RaggedArray<Occurrence> occurrences_;
  std::vector<Id> phrases_;
  Interner<Id> phrase_indices_;
  // A bitmap that avoids a hash lookup for absent phrases, which nearly all paraphrases are.
  std::vector<bool> has_phrase_;
};

}  // namespace cc12m::meteor
