// Links: the pairs of a prediction term and a reference term that match.
//
// Captions reuse a few thousand terms, so the four matchers (exact, stem, synonym and paraphrase)
// run once on the two vocabularies instead of on every pair of captions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/ragged.hpp"
#include "meteor/corpus.hpp"
#include "meteor/index.hpp"

namespace cc12m::meteor {

// Listed in the order in which Meteor tries them. The paraphrase table lists many pairs in both
// directions, and Meteor counts such a pair as two matches.
enum class MatchKind : std::uint8_t {
  kExact,
  kStem,
  kSynonym,
  kParaphraseOfReference,
  kParaphraseOfPrediction
};

struct Link {
  Id reference_term;
  // For a paraphrase, its index in the source phrase's list of paraphrases. Otherwise 0.
  std::uint16_t rank;
  MatchKind kind;
};

// One row of links per prediction term.
using Links = RaggedArray<Link>;

class Linker {
 public:
  // `references` and `index` must outlive the linker.
  Linker(const Corpus& references, const MeteorIndex& index);

  Links link(const Corpus& predictions, std::size_t thread_count) const;

 private:
  // (key, reference word) pairs, sorted by key.
  using WordsByKey = std::vector<std::pair<std::uint32_t, Id>>;

  void link_word(const Word& word, std::vector<Link>& links) const;

  const Corpus& references_;
  const MeteorIndex& index_;
  WordsByKey by_hash_, by_stem_, by_synset_;
};

}  // namespace cc12m::meteor
