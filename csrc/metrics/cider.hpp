// CIDEr-D (Vedantam, Zitnick and Parikh, 2015), as pycocoevalcap 1.2 computes it.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "base/ragged.hpp"
#include "ngrams/frequencies.hpp"
#include "ngrams/references.hpp"

namespace cc12m {

// Precomputes the TF-IDF norms of the references. Immutable after construction.
class Cider {
 public:
  // `references` and `frequencies` must outlive the scorer. The frequencies may come from any
  // corpus. `sigma` is the standard deviation of the Gaussian length penalty, in words.
  Cider(const References& references, const DocumentFrequencies& frequencies, double sigma,
        std::size_t thread_count);

  // Scores each tokenised `predictions[i]` against the references of image `image_indices[i]`.
  // Scores are in [0, 10].
  std::vector<double> score(const StringArray& predictions, Span<std::size_t> image_indices,
                            std::size_t thread_count) const;

 private:
  class Worker;
  // The L2 norm of a caption's TF-IDF vector, for each n-gram order.
  using Norms = std::array<double, kMaxOrder>;

  const References& references_;
  const NgramIndex& index_;
  const DocumentFrequencies& frequencies_;
  double sigma_;
  std::vector<Norms> reference_norms_;
};

}  // namespace cc12m
