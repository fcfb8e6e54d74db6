#include "ngrams/frequencies.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace cc12m {
namespace {

// Squared IDFs are precomputed for frequencies below this value. The table fits the L1 cache.
constexpr std::size_t kIdfCacheSize = 4096;

// One struct instead of two arrays: in a large corpus each array costs a cache miss per n-gram.
struct ImageCounter {
  std::uint32_t image_count = 0;
  Id last_image = kNoId;
};

DocumentFrequencies::Counts count_document_frequencies(const References& references) {
  const NgramIndex& index = references.index();
  DocumentFrequencies::Counts counts;
  for (std::size_t order = 1; order <= kMaxOrder; ++order) {
    std::vector<ImageCounter> counters(index.table()->size(order));
    for (Id image = 0; image < references.image_count(); ++image) {
      for (std::size_t row = references.row_offset(image); row < references.row_offset(image + 1);
           ++row) {
        for (const Id ngram : index.sentence(row).ngrams(order)) {
          ImageCounter& counter = counters[ngram];
          counter.image_count += counter.last_image == image ? 0 : 1;
          counter.last_image = image;
        }
      }
    }
    counts[order - 1].reserve(counters.size());
    for (const ImageCounter& counter : counters) counts[order - 1].push_back(counter.image_count);
  }
  return counts;
}

// One step of SplitMix64 (Steele, Lea and Flood, 2014). Unlike std::hash, it is portable.
std::uint64_t splitmix64(std::uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

std::uint64_t combine_hashes(std::uint64_t hash, std::uint64_t value) {
  return splitmix64(splitmix64(hash) ^ value);
}

std::uint64_t hash_word(std::string_view word) {
  std::uint64_t hash = 0;
  for (const char byte : word) hash = combine_hashes(hash, static_cast<unsigned char>(byte));
  return hash;
}

}  // namespace

DocumentFrequencies::DocumentFrequencies(const References& references)
    : DocumentFrequencies(references.index().table(), count_document_frequencies(references),
                          references.image_count()) {}

DocumentFrequencies::DocumentFrequencies(std::shared_ptr<const NgramTable> table, Counts counts,
                                         std::size_t image_count)
    : table_(std::move(table)), counts_(std::move(counts)), image_count_(image_count) {
  if (image_count_ == 0) throw std::invalid_argument("image_count must be positive");
  for (std::size_t order = 1; order <= kMaxOrder; ++order) {
    const std::vector<std::uint32_t>& level = counts_[order - 1];
    if (level.size() != table_->size(order) ||
        std::any_of(level.begin(), level.end(), [&](auto count) { return count > image_count_; })) {
      throw std::invalid_argument(
          "counts must have one entry per n-gram, each at most image_count");
    }
  }
  for (std::uint32_t frequency = 0; frequency < std::min(image_count_, kIdfCacheSize);
       ++frequency) {
    squared_idf_cache_.push_back(compute_squared_idf(frequency));
  }
}

double DocumentFrequencies::compute_squared_idf(std::uint32_t frequency) const {
  // An n-gram with frequency 0 has the same weight as one with frequency 1.
  const double idf = std::log(static_cast<double>(image_count_)) -
                     std::log(std::max(1.0, static_cast<double>(frequency)));
  return idf * idf;
}

std::uint64_t DocumentFrequencies::compute_fingerprint() const {
  std::array<std::vector<std::uint64_t>, kMaxOrder> hashes;
  const StringArray& words = table_->words();
  for (std::size_t word = 0; word < words.size(); ++word) {
    hashes[0].push_back(hash_word(words[word]));
  }
  for (std::size_t order = 2; order <= kMaxOrder; ++order) {
    const auto& [offsets, suffix_ids] = table_->levels()[order - 2];
    for (std::size_t word = 0; word < words.size(); ++word) {
      for (Id ngram = offsets[word]; ngram < offsets[word + 1]; ++ngram) {
        hashes[order - 1].push_back(
            combine_hashes(hashes[0][word], hashes[order - 2][suffix_ids[ngram]]));
      }
    }
  }

  // Summation is order-independent, which is needed because ids depend on the order of the
  // references.
  std::uint64_t sum = splitmix64(image_count_);
  for (std::size_t level = 0; level < kMaxOrder; ++level) {
    for (std::size_t ngram = 0; ngram < hashes[level].size(); ++ngram) {
      sum += combine_hashes(hashes[level][ngram], counts_[level][ngram]);
    }
  }
  return sum;
}

}  // namespace cc12m
