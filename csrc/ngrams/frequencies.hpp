// Document frequencies: the number of images whose references contain each n-gram.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "ngrams/references.hpp"
#include "ngrams/table.hpp"

namespace cc12m {

// Immutable. May outlive the references that it was counted from.
class DocumentFrequencies {
 public:
  // `counts[order - 1][id]` is the document frequency of the n-gram with that id in the table.
  using Counts = std::array<std::vector<std::uint32_t>, kMaxOrder>;

  explicit DocumentFrequencies(const References& references);

  // Throws std::invalid_argument if the arguments are inconsistent, since they may come from a
  // file.
  DocumentFrequencies(std::shared_ptr<const NgramTable> table, Counts counts,
                      std::size_t image_count);

  const NgramTable& table() const { return *table_; }
  const Counts& counts() const { return counts_; }
  std::size_t image_count() const { return image_count_; }

  // Returns the squared inverse document frequency. An `ngram` outside the table has frequency 0.
  double get_squared_idf(std::size_t order, Id ngram) const {
    const std::vector<std::uint32_t>& counts = counts_[order - 1];
    const std::uint32_t frequency = ngram < counts.size() ? counts[ngram] : 0;
    return frequency < squared_idf_cache_.size() ? squared_idf_cache_[frequency]
                                                 : compute_squared_idf(frequency);
  }

  // Returns a hash of the n-grams' text and counts. It does not depend on the machine, or on the
  // order of the images and their references.
  std::uint64_t compute_fingerprint() const;

 private:
  double compute_squared_idf(std::uint32_t frequency) const;

  std::shared_ptr<const NgramTable> table_;
  Counts counts_;
  std::size_t image_count_;
  std::vector<double> squared_idf_cache_;
};

}  // namespace cc12m
