// Maps code points to equivalence classes ("symbols") that the lexer's patterns can distinguish.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lexer/pattern.hpp"

namespace cc12m::lexer {

using Symbol = std::uint8_t;
inline constexpr std::size_t kMaxSymbols = 256;
using SymbolSet = std::bitset<kMaxSymbols>;

// Each ASCII character has a unique symbol, and so does each code point that appears literally in a
// pattern. The remaining code points of a CharacterClass share one symbol. All other code points
// map to kOtherSymbol.
class Alphabet {
 public:
  Alphabet(const std::vector<CharacterClass>& classes, const std::vector<Pattern>& patterns);

  Symbol operator[](char32_t c) const {
    return c < kAsciiCount       ? static_cast<Symbol>(c)
           : c < symbols_.size() ? symbols_[c]
                                 : kOtherSymbol;
  }

  SymbolSet get_symbols(const CharacterSet& set) const;

 private:
  static constexpr char32_t kAsciiCount = 0x80;
  static constexpr Symbol kOtherSymbol = kAsciiCount;

  void assign_literal_symbols(const Pattern& pattern);
  Symbol allocate_symbol();

  std::vector<Symbol> symbols_;
  std::vector<SymbolSet> class_symbols_;
  std::size_t symbol_count_ = kOtherSymbol + 1;
};

}  // namespace cc12m::lexer
