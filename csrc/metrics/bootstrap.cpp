#include "metrics/bootstrap.hpp"

#include <algorithm>
#include <stdexcept>

namespace cc12m {
namespace {

constexpr __uint128_t make_uint128(std::uint64_t high, std::uint64_t low) {
  return __uint128_t{high} << 64 | low;
}

// PCG64's multiplier, and the state and increment of `numpy.random.PCG64(0)`.
constexpr __uint128_t kMultiplier = make_uint128(0x2360ED051FC65DA4, 0x4385DF649FCCF645);
constexpr __uint128_t kInitialState = make_uint128(0x1AA1B5345996452D, 0x09585EB7A69561E3);
constexpr __uint128_t kIncrement = make_uint128(0x418DDADB3AF71A82, 0x588133BC447873A9);

// Advances `state`, and returns PCG64's XSL-RR output (O'Neill, 2014).
std::uint64_t generate_bits(__uint128_t& state) {
  state = state * kMultiplier + kIncrement;
  const auto bits = static_cast<std::uint64_t>(state >> 64 ^ state);
  const auto rotation = static_cast<unsigned>(state >> 122);
  return bits >> rotation | bits << (64 - rotation) % 64;
}

}  // namespace

Resampler::Resampler(std::uint32_t image_count)
    : image_count_(image_count), state_(kInitialState), indices_(std::size_t{image_count} + 1) {
  if (image_count == 0) throw std::invalid_argument("image_count must be positive");
}

void Resampler::draw_counts(double* counts) {
  // Lemire's (2019) unbiased mapping of 32 random bits to an index rejects this many values.
  const std::uint64_t image_count = image_count_;
  const std::uint64_t rejected_count = (std::uint64_t{1} << 32) % image_count;
  __uint128_t state = state_;
  std::size_t index_count = carried_count_;
  while (index_count < image_count) {
    const std::uint64_t bits = generate_bits(state);
    for (const std::uint64_t half : {bits & UINT32_MAX, bits >> 32}) {
      const std::uint64_t product = half * image_count;
      if ((product & UINT32_MAX) >= rejected_count) {
        indices_[index_count++] = static_cast<std::uint32_t>(product >> 32);
      }
    }
  }
  state_ = state;

  std::fill_n(counts, image_count, 0.0);
  for (std::size_t draw = 0; draw < image_count; ++draw) ++counts[indices_[draw]];
  // The second index of the last pair may belong to the next resample.
  carried_count_ = index_count - image_count;
  indices_.front() = indices_.back();
}

}  // namespace cc12m
