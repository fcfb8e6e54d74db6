// Assigns the ids 0, 1, 2, ... to distinct keys in order of first appearance.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <stdexcept>
#include <vector>

namespace cc12m {

using Id = std::uint32_t;
inline constexpr Id kNoId = std::numeric_limits<Id>::max();
// Half of the range of Id, so that one table's ids can be offset by the size of another.
inline constexpr std::size_t kMaxIds = kNoId / 2;

// A hash table with linear probing and a load factor of at most 0.5. It avoids the per-key
// allocation that would dominate the cost of std::unordered_map here.
template <class Key>
class Interner {
 public:
  std::size_t size() const { return keys_.size(); }

  // Returns the id of `key`, or kNoId if it is absent.
  Id find(Key key) const { return slots_[find_slot(key)]; }

  Id intern(Key key) {
    Id& slot = slots_[find_slot(key)];
    if (slot != kNoId) return slot;
    if (size() == kMaxIds) throw std::length_error("the number of distinct keys exceeds kMaxIds");
    const Id id = slot = static_cast<Id>(size());
    keys_.push_back(key);
    if (2 * size() > slots_.size()) rehash(log2_capacity_ + 2);  // Quadruples the capacity.
    return id;
  }

  // Also shrinks the table. Otherwise one very long caption would slow down every later clear().
  void clear() {
    keys_.clear();
    rehash(kInitialLog2Capacity);
  }

 private:
  static constexpr int kInitialLog2Capacity = 8;

  // Fibonacci hashing, because std::hash is the identity function for integers.
  std::size_t get_initial_slot(Key key) const {
    return std::hash<Key>{}(key)*std::uint64_t{0x9E3779B97F4A7C15} >> (64 - log2_capacity_);
  }

  std::size_t get_next_slot(std::size_t slot) const { return (slot + 1) & (slots_.size() - 1); }

  std::size_t find_slot(Key key) const {
    std::size_t slot = get_initial_slot(key);
    while (slots_[slot] != kNoId && keys_[slots_[slot]] != key) slot = get_next_slot(slot);
    return slot;
  }

  void rehash(int log2_capacity) {
    log2_capacity_ = log2_capacity;
    slots_.assign(std::size_t{1} << log2_capacity, kNoId);
    for (Id id = 0; id < size(); ++id) {
      std::size_t slot = get_initial_slot(keys_[id]);
      while (slots_[slot] != kNoId) slot = get_next_slot(slot);
      slots_[slot] = id;
    }
  }

  int log2_capacity_ = kInitialLog2Capacity;
  std::vector<Id> slots_ = std::vector<Id>(std::size_t{1} << kInitialLog2Capacity, kNoId);
  std::vector<Key> keys_;
};

}  // namespace cc12m
