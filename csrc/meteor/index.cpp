#include "meteor/index.hpp"

#include <cstring>

namespace cc12m::meteor {
namespace {

// Returns a pointer to `value` in the sorted `values`, or nullptr. The loop compiles to conditional
// moves, whereas the branches of std::lower_bound are mispredicted half of the time.
const Cell* binary_search(Span<Cell> values, Cell value) {
  if (values.size() == 0) return nullptr;
  const Cell* first = values.begin();
  for (std::size_t size = values.size(); size > 1; size -= size / 2) {
    first += first[size / 2] <= value ? size / 2 : 0;
  }
  return *first == value ? first : nullptr;
}

std::string_view as_text(Span<Cell> cells) {
  std::string_view text(reinterpret_cast<const char*>(cells.begin()), cells.size() * sizeof(Cell));
  return text.substr(0, text.find('\0'));
}

}  // namespace

MeteorIndex::MeteorIndex(Span<Cell> file, std::uint64_t source_hash, std::size_t thread_count) {
  if (file.size() < kHeaderCells) throw InvalidIndexError();
  std::size_t offset = kHeaderCells;
  for (std::size_t section = 0; section < kSectionCount; ++section) {
    const std::size_t length = file[kChecksumCells + section];
    if (length > file.size() - offset) throw InvalidIndexError();
    sections_.emplace_back(file.begin() + offset, length);
    offset += length;
  }
  std::uint64_t expected_checksum;
  std::memcpy(&expected_checksum, file.begin(), sizeof expected_checksum);
  if (sections_[kBuckets].size() == 0 ||
      compute_checksum(file, source_hash, thread_count) != expected_checksum) {
    throw InvalidIndexError();
  }
}

Span<Cell> MeteorIndex::get_row(Section table, std::size_t index) const {
  const Span<Cell> ends = sections_[table], values = sections_[table + 1];
  if (index >= ends.size()) return {values.begin(), 0};
  const Cell begin = index == 0 ? 0 : ends[index - 1], end = ends[index];
  if (begin > end || end > values.size()) throw InvalidIndexError();
  return {values.begin() + begin, end - begin};
}

Id MeteorIndex::find(std::string_view word) const {
  for (const Id id : get_row(kBuckets, get_bucket(word, sections_[kBuckets].size()))) {
    if (as_text(get_row(kWordTexts, id)) == word) return id;
  }
  return kNoId;
}

bool MeteorIndex::has_flag(Id word, WordFlag flag) const {
  return word < sections_[kWordFlags].size() && (sections_[kWordFlags][word] & flag) != 0;
}

Id MeteorIndex::extend_phrase(Id phrase, Id word) const {
  const Cell* entry = binary_search(get_row(kTrieChildren, phrase), word);
  return entry ? static_cast<Id>(entry - sections_[kTrieChildren + 1].begin()) + 1 : kNoId;
}

Span<Id> MeteorIndex::paraphrases(Id phrase) const {
  const Cell* entry = binary_search(sections_[kSources], phrase);
  return get_row(kParaphrases,
                 entry ? static_cast<Id>(entry - sections_[kSources].begin()) : kNoId);
}

}  // namespace cc12m::meteor
