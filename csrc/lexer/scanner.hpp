// Finds the longest match at each position of a text, in time linear in the text's length.
#pragma once

#include <cstddef>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "lexer/automaton.hpp"

namespace cc12m::lexer {

struct Match {
  std::size_t rule;
  std::size_t end;  // The end offset of the token, excluding its context.
};

class Scanner {
 public:
  Scanner(const Automaton& automaton, std::string_view text) : automaton_(automaton), text_(text) {}

  // Returns the longest match at `start`, counting the context. Ties go to the earlier rule. Throws
  // std::logic_error if no rule matches. `start` must increase from call to call.
  Match match(std::size_t start);

 private:
  using Visit = std::pair<std::size_t, const Automaton::State*>;

  std::size_t find_token_end(std::size_t rule, std::size_t start, std::size_t context_end) const;

  const Automaton& automaton_;
  std::string_view text_;
  std::set<Visit> failed_visits_;
};

}  // namespace cc12m::lexer
