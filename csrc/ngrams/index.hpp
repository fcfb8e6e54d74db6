// The n-grams of a corpus of tokenised captions.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "base/ragged.hpp"
#include "ngrams/table.hpp"

namespace cc12m {

// Immutable, so threads may share it.
class NgramIndex {
 public:
  explicit NgramIndex(const StringArray& captions);

  // A shared_ptr, because DocumentFrequencies may keep the table after this index is destroyed.
  const std::shared_ptr<const NgramTable>& table() const { return table_; }

  std::size_t sentence_count() const { return starts_.size() - 1; }

  Sentence sentence(std::size_t row) const {
    return {ids_, starts_[row], starts_[row + 1] - starts_[row] - 1};
  }

 private:
  StringArray read_words(const StringArray& captions);
  NgramTable::Level assign_ngram_ids(std::size_t order, const std::vector<Id>& sorted_starts,
                                     std::size_t vocabulary_size);

  std::shared_ptr<const NgramTable> table_;
  NgramIds ids_;
  std::vector<Id> starts_;
};

}  // namespace cc12m
