// A parallel loop whose results do not depend on the number of threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <future>
#include <system_error>
#include <vector>

namespace cc12m {

// The `index`-th block of a loop, covering the items [begin, end).
struct Block {
  std::size_t index, begin, end;
};

inline std::size_t count_blocks(std::size_t item_count, std::size_t block_size) {
  return (item_count + block_size - 1) / block_size;
}

// Calls `work(Block)` for each block of `block_size` items, on up to `thread_count` threads
// including the calling thread. Block boundaries do not depend on `thread_count`, and a loop with
// one block starts no thread. There is no thread pool, so the process may fork between calls, as
// PyTorch's data loaders do.
template <class Work>
void for_each_block(std::size_t item_count, std::size_t block_size, std::size_t thread_count,
                    Work work) {
  const std::size_t block_count = count_blocks(item_count, block_size);
  std::atomic<std::size_t> next_block{0};
  const auto process_blocks = [&] {
    for (std::size_t index; (index = next_block++) < block_count;) {
      work(Block{index, index * block_size, std::min(item_count, (index + 1) * block_size)});
    }
  };

  // A future from std::async joins in its destructor and rethrows the worker's exception in get().
  std::vector<std::future<void>> workers;
  try {
    while (workers.size() + 1 < std::min(thread_count, block_count)) {
      workers.push_back(std::async(std::launch::async, process_blocks));
    }
  } catch (const std::system_error&) {
    // The thread limit was reached. The threads that did start process all blocks.
  }
  process_blocks();
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace cc12m
