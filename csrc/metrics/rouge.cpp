#include "metrics/rouge.hpp"

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <string_view>

#include "ngrams/interner.hpp"

namespace cc12m {
namespace {

// The F-measure's beta in pycocoevalcap: the weight of recall relative to precision.
constexpr double kBeta = 1.2;

constexpr std::size_t kBlockBits = 64;

// Splits like Python's str.split(" "), which pycocoevalcap uses only for ROUGE-L: an empty caption
// is one empty token, and a no-break space is not a separator. These tokens therefore differ from
// the words of the n-gram index.
template <class Visit>
void for_each_token(std::string_view caption, Visit visit) {
  for (std::size_t start = 0, end; start <= caption.size(); start = end + 1) {
    end = std::min(caption.find(' ', start), caption.size());
    visit(caption.substr(start, end - start));
  }
}

// Holds the buffers that one thread reuses from image to image.
class RougeWorker {
 public:
  explicit RougeWorker(const StringArray& references) : references_(references) {}

  // The best precision and the best recall may come from different references.
  double operator()(std::string_view caption, std::size_t begin_row, std::size_t end_row) {
    vocabulary_.clear();
    prediction_.clear();
    for_each_token(caption, [&](auto token) { prediction_.push_back(vocabulary_.intern(token)); });
    position_masks_.assign(vocabulary_.size(), 0);

    double precision = 0, recall = 0;
    for (std::size_t row = begin_row; row < end_row; ++row) {
      double length = 0;
      reference_.clear();
      for_each_token(references_[row], [&](std::string_view token) {
        ++length;
        if (const Id id = vocabulary_.find(token); id != kNoId) reference_.push_back(id);
      });
      const auto lcs_length = static_cast<double>(compute_lcs_length());
      precision = std::max(precision, lcs_length / static_cast<double>(prediction_.size()));
      recall = std::max(recall, lcs_length / length);
    }
    if (precision == 0) return 0;
    return (1 + kBeta * kBeta) * precision * recall / (recall + kBeta * kBeta * precision);
  }

 private:
  // Returns the length of the longest common subsequence (LCS) of `prediction_` and `reference_`,
  // by the bit-vector algorithm of Crochemore et al. (2001). A zero bit marks a prediction token at
  // which the LCS length increases. The prediction is processed in blocks of 64 tokens, with each
  // addition's carry passed to the next block, so memory stays linear in the caption length.
  std::size_t compute_lcs_length() {
    std::size_t length = 0;
    carries_.assign(reference_.size(), 0);
    for (std::size_t start = 0; start < prediction_.size(); start += kBlockBits) {
      const Span<Id> block(&prediction_[start], std::min(kBlockBits, prediction_.size() - start));
      for (std::size_t position = 0; position < block.size(); ++position) {
        position_masks_[block[position]] |= std::uint64_t{1} << position;
      }
      std::uint64_t bits = ~std::uint64_t{0};
      for (std::size_t position = 0; position < reference_.size(); ++position) {
        const std::uint64_t matched = bits & position_masks_[reference_[position]];
        const std::uint64_t partial = bits + matched, sum = partial + carries_[position];
        carries_[position] = (partial < bits) | (sum < partial);
        bits = sum | (bits - matched);
      }
      length += std::bitset<kBlockBits>(~bits).count();
      for (const Id token : block) position_masks_[token] = 0;
    }
    return length;
  }

  const StringArray& references_;
  Interner<std::string_view> vocabulary_;
  // `reference_` holds only the tokens that also occur in the prediction.
  std::vector<Id> prediction_, reference_;
  std::vector<std::uint64_t> position_masks_;
  std::vector<std::uint32_t> carries_;
};

}  // namespace

std::vector<double> compute_rouge_l(const References& references, const StringArray& predictions,
                                    std::size_t thread_count) {
  return references.map_images(predictions, thread_count,
                               [&] { return RougeWorker(references.captions()); });
}

}  // namespace cc12m
