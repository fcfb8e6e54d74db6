// Draws bootstrap resamples of images.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace cc12m {

// Draws the same indices as `numpy.random.default_rng(0).integers(image_count)`, several times as
// fast. NumPy does not promise to keep that sequence, and stored intervals depend on it.
class Resampler {
 public:
  // Throws std::invalid_argument if `image_count` is 0.
  explicit Resampler(std::uint32_t image_count);

  std::uint32_t image_count() const { return image_count_; }

  // Draws the next resample, and writes how often it has each image to `counts[0, image_count)`.
  void draw_counts(double* counts);

 private:
  std::uint32_t image_count_;
  __uint128_t state_;
  // One more than `image_count_`, because indices are drawn in pairs.
  std::vector<std::uint32_t> indices_;
  std::size_t carried_count_ = 0;
};

}  // namespace cc12m
