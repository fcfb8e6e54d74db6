#include "lexer/alphabet.hpp"

#include <algorithm>
#include <stdexcept>

namespace cc12m::lexer {

Alphabet::Alphabet(const std::vector<CharacterClass>& classes, const std::vector<Pattern>& patterns)
    : symbols_(0x10000, kOtherSymbol) {
  for (const CharacterClass& members : classes) {
    const Symbol symbol = allocate_symbol();
    class_symbols_.push_back(SymbolSet().set(symbol));
    for (const auto [first, last] : members.ranges) {
      std::fill(symbols_.begin() + first, symbols_.begin() + last + 1, symbol);
    }
  }
  for (const Pattern& pattern : patterns) assign_literal_symbols(pattern);
}

void Alphabet::assign_literal_symbols(const Pattern& pattern) {
  for (const Pattern& part : pattern.parts) assign_literal_symbols(part);
  for (const auto [first, last] : pattern.set.ranges) {
    for (char32_t c = std::max(first, kAsciiCount); c <= last; ++c) {
      const Symbol current_symbol = symbols_.at(c);
      // Symbols above those of the classes are literals, so `c` already has a unique symbol.
      if (current_symbol > kOtherSymbol + class_symbols_.size()) continue;
      symbols_[c] = allocate_symbol();
      for (SymbolSet& members : class_symbols_) members[symbols_[c]] = members.test(current_symbol);
    }
  }
}

Symbol Alphabet::allocate_symbol() {
  if (symbol_count_ == kMaxSymbols) {
    throw std::logic_error("the patterns need more than kMaxSymbols symbols");
  }
  return static_cast<Symbol>(symbol_count_++);
}

SymbolSet Alphabet::get_symbols(const CharacterSet& set) const {
  SymbolSet members;
  for (const std::size_t index : set.classes) members |= class_symbols_[index];
  for (const auto [first, last] : set.ranges) {
    for (char32_t c = first; c <= last; ++c) members.set((*this)[c]);
  }
  return set.negated ? ~members : members;
}

}  // namespace cc12m::lexer
