#include "meteor/index_builder.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <deque>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

#include "meteor/index.hpp"
#include "meteor/split.hpp"
#include "ngrams/interner.hpp"

namespace cc12m::meteor {
namespace {

using Sections = std::array<std::vector<Cell>, kSectionCount>;

// The (row, value) pairs of a table, in any row order.
struct TableEntries {
  std::vector<Id> rows;
  std::vector<Cell> values;

  void add(std::size_t row, Cell value) {
    rows.push_back(static_cast<Id>(row));
    values.push_back(value);
  }
};

// Groups `entries` by row with a stable counting sort. Writes each row's end offset to `ends`.
void store_table(TableEntries entries, std::size_t row_count, std::vector<Cell>& ends,
                 std::vector<Cell>& values) {
  ends.assign(row_count, 0);
  for (const Id row : entries.rows) ++ends[row];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), Cell{0});
  values.resize(entries.values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[ends[entries.rows[i]]++] = entries.values[i];
  }
}

void store_table(TableEntries entries, std::size_t row_count, Section table, Sections& sections) {
  store_table(std::move(entries), row_count, sections[table], sections[table + 1]);
}

// The vocabulary of all data files, with each word's flags, synsets and base forms.
class Lexicon {
 public:
  Id intern(std::string_view word) {
    if (const Id id = ids_.find(word); id != kNoId) return id;
    flags_.push_back(0);
    return ids_.intern(word_texts_.emplace_back(word));
  }

  void read(const DataFiles& files) {
    for_each_part(files.function_words, '\n',
                  [&](std::string_view word) { add_flag(word, kFunctionWord); });
    for_each_part(files.prefixes, '\n', [&](std::string_view line) {
      if (line.front() == '#') return;
      const bool is_numeric_only = line.find("#NUMERIC_ONLY#") != line.npos;
      add_flag(line.substr(0, line.find(' ')),
               is_numeric_only ? kAbbreviationBeforeNumber : kAbbreviation);
    });
    read_lists(files.synsets, [&](Id word, std::string_view digits) {
      Cell synset;
      if (std::from_chars(digits.data(), digits.data() + digits.size(), synset).ec != std::errc()) {
        throw std::invalid_argument("a synset id is not an integer");
      }
      synsets_.add(word, synset);
    });
    read_lists(files.exceptions,
               [&](Id base, std::string_view form) { base_forms_.add(intern(form), base); });
  }

  void write(Sections& sections) && {
    const std::size_t word_count = word_texts_.size(), bucket_count = word_count + 1;
    TableEntries by_bucket, text_cells;
    for (Id word = 0; word < word_count; ++word) {
      const std::string& text = word_texts_[word];
      by_bucket.add(get_bucket(text, bucket_count), word);
      for (std::size_t offset = 0; offset < text.size(); offset += sizeof(Cell)) {
        Cell cell = 0;
        text.copy(reinterpret_cast<char*>(&cell), sizeof cell, offset);
        text_cells.add(word, cell);
      }
    }
    store_table(std::move(by_bucket), bucket_count, kBuckets, sections);
    store_table(std::move(text_cells), word_count, kWordTexts, sections);
    store_table(std::move(synsets_), word_count, kSynsets, sections);
    store_table(std::move(base_forms_), word_count, kBaseForms, sections);
    sections[kWordFlags] = std::move(flags_);
  }

 private:
  void add_flag(std::string_view word, WordFlag flag) {
    const Id id = intern(word);
    flags_[id] |= flag;
  }

  // Lines alternate between a word and a space-separated list. Calls `visit(word, item)` for each
  // item.
  template <class Visit>
  void read_lists(std::string_view text, Visit visit) {
    Id word = kNoId;
    for_each_part(text, '\n', [&](std::string_view line) {
      if (word == kNoId) {
        word = intern(line);
        return;
      }
      for_each_part(line, ' ', [&](std::string_view item) { visit(word, item); });
      word = kNoId;
    });
    if (word != kNoId) throw std::invalid_argument("a synonym file ends in the middle of an entry");
  }

  // A deque, because `ids_` holds views that a vector's reallocation would invalidate.
  std::deque<std::string> word_texts_;
  Interner<std::string_view> ids_;
  std::vector<Cell> flags_;
  TableEntries synsets_, base_forms_;
};

// The paraphrase table, as pairs of nodes in a trie of its phrases.
class PhraseTable {
 public:
  void read(const DataFiles& files, Lexicon& lexicon) {
    // A local variable, so that the build's largest structure is freed before write() allocates.
    Interner<std::uint64_t> edges;
    const auto intern = [&](std::string_view text) {
      Id phrase = kEmptyPhrase;
      for_each_part(text, ' ', [&](std::string_view spelling) {
        const Id parent = phrase, word = lexicon.intern(spelling);
        phrase = edges.intern(std::uint64_t{parent} << 32 | word) + 1;
        if (phrase == last_words_.size()) {
          children_.add(parent, phrase);
          last_words_.push_back(word);
        }
      });
      return phrase;
    };

    // An entry has three lines: a probability, which Meteor ignores, a phrase and its paraphrase.
    std::size_t line_count = 0;
    std::string pending, source_text;
    Id source = kEmptyPhrase;
    const auto read_line = [&](std::string_view line) {
      const std::size_t field = line_count++ % 3;
      if (field == 1 && line != source_text) {
        source_text = line;
        source = intern(source_text);
      }
      if (field == 2) paraphrases_.add(source, intern(line));
    };
    for (std::string_view chunk; !(chunk = files.read_paraphrases()).empty();) {
      pending += chunk;
      const std::size_t complete_length = pending.rfind('\n') + 1;
      for_each_part(std::string_view(pending).substr(0, complete_length), '\n', read_line);
      pending.erase(0, complete_length);
    }
    if (!pending.empty()) read_line(pending);
    if (line_count % 3 != 0) {
      throw std::invalid_argument("the paraphrase table ends in the middle of an entry");
    }
  }

  void write(Sections& sections) && {
    const std::vector<Id> final_ids = write_trie(sections);
    for (Cell& phrase : paraphrases_.values) phrase = final_ids[phrase];

    std::vector<bool> is_source(final_ids.size());
    for (Id& phrase : paraphrases_.rows) {
      phrase = final_ids[phrase];
      is_source[phrase] = true;
    }
    std::vector<Cell>& sources = sections[kSources];
    std::vector<Id> source_rows(final_ids.size());
    for (Id phrase = 0; phrase < is_source.size(); ++phrase) {
      source_rows[phrase] = static_cast<Id>(sources.size());
      if (is_source[phrase]) sources.push_back(phrase);
    }
    for (Id& phrase : paraphrases_.rows) phrase = source_rows[phrase];
    store_table(std::move(paraphrases_), sources.size(), kParaphrases, sections);
  }

 private:
  // Renumbers the phrases breadth first, as kTrieChildren requires, and returns each phrase's new
  // id.
  std::vector<Id> write_trie(Sections& sections) {
    std::vector<Cell> ends, children;
    store_table(std::move(children_), last_words_.size(), ends, children);
    std::vector<Id> queue{kEmptyPhrase}, final_ids(last_words_.size());
    for (Id next = 0; next < queue.size(); ++next) {
      const Id phrase = queue[next];
      final_ids[phrase] = next;
      Cell* const first = children.data() + (phrase == 0 ? 0 : ends[phrase - 1]);
      Cell* const last = children.data() + ends[phrase];
      std::sort(first, last, [&](Id a, Id b) { return last_words_[a] < last_words_[b]; });
      for (const Cell* child = first; child != last; ++child) {
        queue.push_back(*child);
        sections[kTrieChildren + 1].push_back(last_words_[*child]);
      }
      // The longest phrases come last and have no children, so their empty rows are not stored.
      if (first != last) {
        std::vector<Cell>& rows = sections[kTrieChildren];
        rows.resize(next, rows.empty() ? 0 : rows.back());
        rows.push_back(static_cast<Cell>(queue.size() - 1));
      }
    }
    return final_ids;
  }

  std::vector<Id> last_words_{kNoId};  // The last word of each phrase.
  TableEntries children_, paraphrases_;
};

Sections build_sections(const DataFiles& files) {
  Lexicon lexicon;
  PhraseTable phrases;
  phrases.read(files, lexicon);
  lexicon.read(files);
  Sections sections;
  std::move(phrases).write(sections);
  std::move(lexicon).write(sections);
  return sections;
}

}  // namespace

std::vector<Cell> build_index(const DataFiles& files, std::uint64_t source_hash) {
  const Sections sections = build_sections(files);
  std::vector<Cell> file(kChecksumCells);
  for (const auto& section : sections) file.push_back(static_cast<Cell>(section.size()));
  file.reserve(std::accumulate(file.begin(), file.end(), kHeaderCells));
  for (const auto& section : sections) file.insert(file.end(), section.begin(), section.end());
  const std::uint64_t checksum_value = compute_checksum(file, source_hash, 1);
  std::memcpy(file.data(), &checksum_value, sizeof checksum_value);
  return file;
}

}  // namespace cc12m::meteor
