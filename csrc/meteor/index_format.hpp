// The file format of the compiled METEOR index.
//
// The file is an array of 32-bit cells: a checksum, the length of each section, then the sections.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/ragged.hpp"

namespace cc12m::meteor {

using Cell = std::uint32_t;

// Increment this whenever the output of build_index changes.
inline constexpr std::uint64_t kIndexVersion = 1;

// A table occupies two consecutive sections: the end offset of each row, then the values of all
// rows.
enum Section : std::size_t {
  kBuckets = 0,    // table: the words of each hash bucket
  kWordTexts = 2,  // table: each word's UTF-8, padded with zeros to whole cells
  kSynsets = 4,    // table: each word's WordNet synsets
  kBaseForms = 6,  // table: the base forms of each irregular word
  // table: the children of each node of the phrase trie, as word ids in ascending order. The empty
  // phrase has id 0 and the table's n-th value leads to phrase n + 1, so no pointers are stored.
  kTrieChildren = 8,
  kParaphrases = 10,  // table: each source phrase's paraphrases, in the order of Meteor's file
  kSources = 12,      // the phrases that have paraphrases, ascending
  kWordFlags = 13,    // each word's WordFlag bits
  kSectionCount = 14
};

enum WordFlag : Cell {
  kFunctionWord = 1,
  kAbbreviation = 2,             // A following dot stays attached.
  kAbbreviationBeforeNumber = 4  // A following dot stays attached if a number comes next.
};

inline constexpr std::size_t kChecksumCells = 2;
inline constexpr std::size_t kHeaderCells = kChecksumCells + kSectionCount;

// Returns the hash bucket of `word`. Unlike std::hash, FNV-1a is the same in every build.
inline std::size_t get_bucket(std::string_view word, std::size_t bucket_count) {
  std::uint32_t hash = 2166136261u;
  for (const char c : word) hash = (hash ^ static_cast<unsigned char>(c)) * 16777619u;
  return hash % bucket_count;
}

// Hashes the cells after the checksum, kIndexVersion, and `source_hash`, which identifies Meteor's
// data files. One comparison therefore rejects a file that is corrupt, has another format version,
// was built from other data, or has the other byte order.
std::uint64_t compute_checksum(Span<Cell> file, std::uint64_t source_hash,
                               std::size_t thread_count);

}  // namespace cc12m::meteor
