#include "meteor/index_format.hpp"

#include <array>
#include <cstring>
#include <vector>

#include "base/parallel.hpp"

namespace cc12m::meteor {
namespace {

constexpr std::size_t kCellsPerBlock = std::size_t{1} << 20;

// Mixes `value` into `state`. It is a bijection in either argument, so a change to one value always
// changes the checksum. The multiplier is 2^64 divided by the golden ratio.
std::uint64_t mix_hash(std::uint64_t state, std::uint64_t value) {
  state = (state ^ value) * 0x9E3779B97F4A7C15;
  return state ^ state >> 32;
}

// Four independent lanes hide the multiplication latency, so the loop is bound by memory bandwidth.
std::uint64_t hash_block(const Cell* cursor, const Cell* end) {
  std::array<std::uint64_t, 4> lanes{1, 2, 3, 4};
  constexpr std::ptrdiff_t kStride = sizeof lanes / sizeof(Cell);
  for (; end - cursor >= kStride; cursor += kStride) {
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) {
      std::uint64_t cell_pair;
      std::memcpy(&cell_pair, cursor + 2 * lane, sizeof cell_pair);
      lanes[lane] = mix_hash(lanes[lane], cell_pair);
    }
  }
  std::uint64_t state = 0;
  for (const std::uint64_t lane : lanes) state = mix_hash(state, lane);
  for (; cursor < end; ++cursor) state = mix_hash(state, *cursor);
  return state;
}

}  // namespace

std::uint64_t compute_checksum(Span<Cell> file, std::uint64_t source_hash,
                               std::size_t thread_count) {
  const Cell* cells = file.begin() + kChecksumCells;
  const std::size_t size = file.size() - kChecksumCells;
  std::vector<std::uint64_t> digests(count_blocks(size, kCellsPerBlock));
  for_each_block(size, kCellsPerBlock, thread_count, [&](Block block) {
    digests[block.index] = hash_block(cells + block.begin, cells + block.end);
  });
  std::uint64_t state = mix_hash(mix_hash(size, kIndexVersion), source_hash);
  for (const std::uint64_t part : digests) state = mix_hash(state, part);
  return state;
}

}  // namespace cc12m::meteor
