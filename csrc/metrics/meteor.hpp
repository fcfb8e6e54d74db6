// METEOR 1.5 (Denkowski and Lavie, 2014) with `-l en -norm`, as pycocoevalcap 1.2 runs it.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "base/ragged.hpp"
#include "meteor/corpus.hpp"
#include "meteor/index.hpp"
#include "meteor/links.hpp"
#include "ngrams/references.hpp"

namespace cc12m {

// Preprocesses the references once. Immutable after construction.
class Meteor {
 public:
  // Lengths and matches are weighted, in units of 1/20 word. Every statistic is then an integer, so
  // sums over images are exact in any order.
  enum Column : std::size_t {
    kPredictionLength,
    kReferenceLength,
    kPredictionMatches,
    kReferenceMatches,
    kAlignedWords,  // Summed over both captions, unweighted.
    kChunks,
    kColumnCount
  };
  using Statistics = std::array<double, kColumnCount>;

  // `references` and `index` must outlive the scorer. Throws meteor::CaptionTooLongError.
  Meteor(const References& references, const meteor::MeteorIndex& index, std::size_t thread_count);

  // Not copyable: `linker_` holds a reference to `corpus_`.
  Meteor(const Meteor&) = delete;
  Meteor& operator=(const Meteor&) = delete;

  // Returns the statistics of each image's tokenised prediction against its best reference. Throws
  // meteor::CaptionTooLongError.
  std::vector<Statistics> compute_statistics(const StringArray& predictions,
                                             std::size_t thread_count) const;

  // Returns the score in [0, 1] for one image's statistics, or for their sum over several images.
  static double score(const Statistics& statistics);

 private:
  const References& references_;
  const meteor::MeteorIndex& index_;
  meteor::Corpus corpus_;
  meteor::Linker linker_;
};

}  // namespace cc12m
