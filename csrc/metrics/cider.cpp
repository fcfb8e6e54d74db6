#include "metrics/cider.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "base/parallel.hpp"
#include "ngrams/counter.hpp"

namespace cc12m {
namespace {

// From the CIDEr paper's definition of CIDEr-D.
constexpr double kScale = 10.0;

// pycocoevalcap measures length in bigrams, so an empty and a one-word caption are equally long.
double compute_length_penalty(const Sentence& prediction, const Sentence& reference, double sigma) {
  const double length_difference = static_cast<double>(prediction.ngrams(2).size()) -
                                   static_cast<double>(reference.ngrams(2).size());
  return std::exp(-length_difference * length_difference / (2 * sigma * sigma));
}

// Returns the id in `target` of each n-gram of `source`, or kNoId if `target` lacks it.
NgramIds translate_ids(const NgramTable& source, const NgramTable& target) {
  NgramIds ids;
  for (Id word = 0; word < source.size(1); ++word) {
    ids[0].push_back(target.find(source.words()[word]));
  }
  for (std::size_t order = 2; order <= kMaxOrder; ++order) {
    const auto& [offsets, suffix_ids] = source.levels()[order - 2];
    ids[order - 1].assign(suffix_ids.size(), kNoId);
    for (Id word = 0; word < source.size(1); ++word) {
      if (ids[0][word] == kNoId) continue;
      for (Id ngram = offsets[word]; ngram < offsets[word + 1]; ++ngram) {
        ids[order - 1][ngram] =
            target.levels()[order - 2].find(ids[0][word], ids[order - 2][suffix_ids[ngram]]);
      }
    }
  }
  return ids;
}

// Calls `visit(row, norm)` with the L2 norm of each sentence's TF-IDF vector of one order.
template <class GetSquaredIdf, class Visit>
void for_each_norm(const NgramIndex& index, std::size_t order, GetSquaredIdf get_squared_idf,
                   Visit visit) {
  // Counting in an array indexed by n-gram id needs no hashing and no unpredictable branch.
  std::vector<std::uint32_t> counts(index.table()->size(order));
  for (std::size_t row = 0; row < index.sentence_count(); ++row) {
    const Span<Id> ngrams = index.sentence(row).ngrams(order);
    for (const Id ngram : ngrams) ++counts[ngram];
    double sum_of_squares = 0;
    for (const Id ngram : ngrams) {
      const double count = std::exchange(counts[ngram], 0);  // 0 after the first occurrence.
      sum_of_squares += count * count * get_squared_idf(ngram);
    }
    visit(row, std::sqrt(sum_of_squares));
  }
}

// Frequencies that were counted on another corpus use different n-gram ids.
bool have_same_ids(const NgramIndex& index, const DocumentFrequencies& frequencies) {
  return &frequencies.table() == index.table().get();
}

}  // namespace

// Holds the buffers that one thread reuses from caption to caption.
class Cider::Worker {
 public:
  explicit Worker(const Cider& cider)
      : cider_(cider),
        reference_encoder_(*cider.index_.table()),
        frequency_encoder_(cider.frequencies_.table()) {}

  double score(std::string_view caption, std::size_t image) {
    const Sentence prediction = reference_encoder_.encode(caption);
    const Norms norms = compute_tf_idf(prediction, caption);

    const std::size_t begin_row = cider_.references_.row_offset(image);
    const std::size_t end_row = cider_.references_.row_offset(image + 1);
    double total = 0;
    for (std::size_t row = begin_row; row < end_row; ++row) {
      const Sentence reference = cider_.index_.sentence(row);
      double cosine_sum = 0;
      for (std::size_t order = 1; order <= kMaxOrder; ++order) {
        const double dot_product = compute_clipped_dot_product(order, reference);
        // Longer n-grams cannot be shared if none of this order is.
        if (counters_[order - 1].shared_count() == 0) break;
        if (dot_product != 0) {
          cosine_sum += dot_product / (norms[order - 1] * cider_.reference_norms_[row][order - 1]);
        }
      }
      total += cosine_sum * compute_length_penalty(prediction, reference, cider_.sigma_);
    }
    return kScale * total / static_cast<double>(kMaxOrder * (end_row - begin_row));
  }

 private:
  // Fills `counters_` and `squared_idfs_` for `sentence`, and returns its TF-IDF norms. `sentence`
  // is `caption` encoded with the references' n-gram ids.
  Norms compute_tf_idf(const Sentence& sentence, std::string_view caption) {
    const Sentence frequency_sentence = have_same_ids(cider_.index_, cider_.frequencies_)
                                            ? sentence
                                            : frequency_encoder_.encode(caption);
    Norms norms;
    for (std::size_t order = 1; order <= kMaxOrder; ++order) {
      std::vector<double>& weights = squared_idfs_[order - 1];
      weights.clear();
      double sum_of_squares = 0;
      counters_[order - 1].count(sentence.ngrams(order));
      counters_[order - 1].for_each([&](std::size_t start, double count) {
        weights.push_back(
            cider_.frequencies_.get_squared_idf(order, frequency_sentence.ngrams(order)[start]));
        sum_of_squares += count * count * weights.back();
      });
      norms[order - 1] = std::sqrt(sum_of_squares);
    }
    return norms;
  }

  // Counts are clipped, so repeating an n-gram more often than the reference does not raise the
  // score.
  double compute_clipped_dot_product(std::size_t order, const Sentence& reference) {
    double dot_product = 0;
    const auto accumulate = [&](Id ngram_index, double prediction_count, double reference_count) {
      dot_product += std::min(prediction_count, reference_count) * reference_count *
                     squared_idfs_[order - 1][ngram_index];
    };
    counters_[order - 1].for_each_shared(reference.ngrams(order), accumulate);
    return dot_product;
  }

  const Cider& cider_;
  NgramEncoder reference_encoder_, frequency_encoder_;
  std::array<NgramCounter, kMaxOrder> counters_;
  std::array<std::vector<double>, kMaxOrder> squared_idfs_;
};

Cider::Cider(const References& references, const DocumentFrequencies& frequencies, double sigma,
             std::size_t thread_count)
    : references_(references),
      index_(references.index()),
      frequencies_(frequencies),
      sigma_(sigma),
      reference_norms_(index_.sentence_count()) {
  const bool has_same_ids = have_same_ids(index_, frequencies);
  const NgramIds frequency_ids =
      has_same_ids ? NgramIds() : translate_ids(*index_.table(), frequencies.table());
  // Each order is one block. A few images are not worth starting a thread.
  const std::size_t block_count = count_blocks(references.image_count(), kImagesPerNgramBlock);
  for_each_block(kMaxOrder, 1, std::min(thread_count, block_count), [&](Block block) {
    const std::size_t order = block.index + 1;
    const auto get_squared_idf = [&](Id ngram) {
      return frequencies.get_squared_idf(order,
                                         has_same_ids ? ngram : frequency_ids[order - 1][ngram]);
    };
    for_each_norm(index_, order, get_squared_idf,
                  [&](std::size_t row, double norm) { reference_norms_[row][order - 1] = norm; });
  });
}

std::vector<double> Cider::score(const StringArray& predictions, Span<std::size_t> image_indices,
                                 std::size_t thread_count) const {
  if (predictions.size() != image_indices.size()) {
    throw std::invalid_argument("expected exactly one prediction per image");
  }
  for (const std::size_t image : image_indices) {
    if (image >= references_.image_count()) {
      throw std::invalid_argument("image index " + std::to_string(image) +
                                  " is out of range, so it has no references");
    }
  }
  std::vector<double> scores(predictions.size());
  for_each_block(scores.size(), kImagesPerNgramBlock, thread_count, [&](Block block) {
    Worker worker(*this);
    for (std::size_t row = block.begin; row < block.end; ++row) {
      scores[row] = worker.score(predictions[row], image_indices[row]);
    }
  });
  return scores;
}

}  // namespace cc12m
