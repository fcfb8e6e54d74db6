// Counts the n-grams of a prediction, and their occurrences in a reference.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/ragged.hpp"
#include "ngrams/interner.hpp"

namespace cc12m {

// Reuses its buffers across predictions. Distinct n-grams get local indices in order of first
// appearance, so the order of a floating-point sum over them does not depend on their ids.
class NgramCounter {
 public:
  void count(Span<Id> prediction) {
    local_indices_.clear();
    entries_.clear();
    for (std::uint32_t start = 0; start < prediction.size(); ++start) {
      const Id index = local_indices_.intern(prediction[start]);
      if (index == entries_.size()) entries_.push_back({start, 0, 0});
      ++entries_[index].prediction_count;
    }
  }

  std::size_t distinct_count() const { return entries_.size(); }

  // The number of distinct n-grams that the last call of for_each_shared visited.
  std::size_t shared_count() const { return shared_indices_.size(); }

  // Calls `visit(first start position, count)` for each distinct n-gram, in local index order.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const Entry& entry : entries_) visit(entry.start, entry.prediction_count);
  }

  // Calls `visit(local index, prediction count, reference count)` for each n-gram that occurs in
  // both captions. Takes time linear in the length of `reference`.
  template <class Visit>
  void for_each_shared(Span<Id> reference, Visit visit) {
    shared_indices_.clear();
    for (const Id ngram : reference) {
      const Id index = local_indices_.find(ngram);
      if (index != kNoId && entries_[index].reference_count++ == 0) {
        shared_indices_.push_back(index);
      }
    }
    for (const Id index : shared_indices_) {
      Entry& entry = entries_[index];
      visit(index, entry.prediction_count, std::exchange(entry.reference_count, 0));
    }
  }

 private:
  struct Entry {
    std::uint32_t start, prediction_count, reference_count;
  };

  Interner<Id> local_indices_;
  std::vector<Entry> entries_;
  std::vector<Id> shared_indices_;
};

}  // namespace cc12m
