// The reference captions of a set of images, prepared once for every metric.
#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "base/parallel.hpp"
#include "base/ragged.hpp"
#include "ngrams/index.hpp"

namespace cc12m {

// A block is large enough to amortise starting a thread, and small enough that a training batch
// fills two blocks.
inline constexpr std::size_t kImagesPerNgramBlock = 128;

// Thread-safe.
class References {
 public:
  // `captions` are the tokenised references of all images, concatenated. `counts` gives the number
  // of references of each image. Throws std::invalid_argument if the two are inconsistent.
  References(StringArray captions, const std::vector<std::size_t>& counts)
      : captions_(std::move(captions)) {
    for (const std::size_t count : counts) {
      if (count == 0) throw std::invalid_argument("an image has no references: its count is 0");
      if (count > captions_.size() - row_offsets_.back()) {
        throw std::invalid_argument("the sum of counts exceeds the number of captions");
      }
      row_offsets_.push_back(row_offsets_.back() + count);
    }
    if (row_offsets_.back() != captions_.size()) {
      throw std::invalid_argument("the sum of counts is less than the number of captions");
    }
  }

  // One row of space-separated tokens per reference.
  const StringArray& captions() const { return captions_; }
  std::size_t image_count() const { return row_offsets_.size() - 1; }

  // The references of `image` are the rows [row_offset(image), row_offset(image + 1)).
  std::size_t row_offset(std::size_t image) const { return row_offsets_[image]; }

  // Built lazily, because building it takes longer than ROUGE-L, which does not need it.
  const NgramIndex& index() const {
    const std::lock_guard lock(mutex_);
    if (!index_) index_.emplace(captions_);
    return *index_;
  }

  // Returns `worker(prediction, begin_row, end_row)` for each image. `make_worker()` is called once
  // per block of images, so a worker may keep buffers without locking.
  template <class MakeWorker>
  auto map_images(const StringArray& predictions, std::size_t thread_count,
                  MakeWorker make_worker) const {
    if (predictions.size() != image_count()) {
      throw std::invalid_argument("expected exactly one prediction per image");
    }
    std::vector<decltype(make_worker()(predictions[0], 0, 0))> results(image_count());
    for_each_block(image_count(), kImagesPerNgramBlock, thread_count, [&](Block block) {
      auto worker = make_worker();
      for (std::size_t image = block.begin; image < block.end; ++image) {
        results[image] = worker(predictions[image], row_offset(image), row_offset(image + 1));
      }
    });
    return results;
  }

 private:
  StringArray captions_;
  std::vector<std::size_t> row_offsets_{0};
  mutable std::mutex mutex_;
  mutable std::optional<NgramIndex> index_;
};

}  // namespace cc12m
