#include "metrics/bleu.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string_view>
#include <utility>

#include "ngrams/counter.hpp"

namespace cc12m {
namespace {

// Holds the buffers that one thread reuses from image to image.
class BleuWorker {
 public:
  explicit BleuWorker(const NgramIndex& index) : index_(index), encoder_(*index.table()) {}

  // The references are the sentences [begin_row, end_row) of the index.
  BleuStatistics operator()(std::string_view caption, std::size_t begin_row, std::size_t end_row) {
    const Sentence prediction = encoder_.encode(caption);
    BleuStatistics statistics;
    statistics[0] = static_cast<double>(prediction.length());
    statistics[1] =
        static_cast<double>(find_closest_length(prediction.length(), begin_row, end_row));
    for (std::size_t order = 1; order <= kMaxOrder; ++order) {
      statistics[2 * order] = count_clipped_matches(prediction, order, begin_row, end_row);
      statistics[2 * order + 1] = static_cast<double>(prediction.ngrams(order).size());
    }
    return statistics;
  }

 private:
  // Returns the reference length closest to `length`. Ties go to the shorter reference.
  std::size_t find_closest_length(std::size_t length, std::size_t begin_row,
                                  std::size_t end_row) const {
    std::pair<std::size_t, std::size_t> best{SIZE_MAX, 0};
    for (std::size_t row = begin_row; row < end_row; ++row) {
      const std::size_t reference_length = index_.sentence(row).length();
      best =
          std::min(best, {std::max(length, reference_length) - std::min(length, reference_length),
                          reference_length});
    }
    return best.second;
  }

  // Each n-gram's count is clipped to its maximum count in any single reference.
  double count_clipped_matches(const Sentence& prediction, std::size_t order, std::size_t begin_row,
                               std::size_t end_row) {
    counter_.count(prediction.ngrams(order));
    clipped_counts_.assign(counter_.distinct_count(), 0);
    const auto clip = [&](Id ngram_index, std::uint32_t prediction_count,
                          std::uint32_t reference_count) {
      clipped_counts_[ngram_index] =
          std::max(clipped_counts_[ngram_index], std::min(prediction_count, reference_count));
    };
    for (std::size_t row = begin_row; row < end_row; ++row) {
      counter_.for_each_shared(index_.sentence(row).ngrams(order), clip);
    }
    return std::accumulate(clipped_counts_.begin(), clipped_counts_.end(), 0.0);
  }

  const NgramIndex& index_;
  NgramEncoder encoder_;
  NgramCounter counter_;
  std::vector<std::uint32_t> clipped_counts_;
};

}  // namespace

std::vector<BleuStatistics> compute_bleu_statistics(const References& references,
                                                    const StringArray& predictions,
                                                    std::size_t thread_count) {
  const NgramIndex& index = references.index();
  return references.map_images(predictions, thread_count, [&] { return BleuWorker(index); });
}

}  // namespace cc12m
