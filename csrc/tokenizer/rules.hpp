// The tokenizer's rules: which text forms a token, and how each token is rewritten.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "lexer/pattern.hpp"

namespace cc12m {

struct Substitution {
  std::string_view from, to;
};

// If `replacement` is set, it replaces the whole token. Otherwise `substitutions` apply in order.
struct TokenRewrite {
  std::vector<Substitution> substitutions{};
  std::optional<std::string_view> replacement{};
};

// `token` and the lookahead `context` are patterns in the syntax of lexer/pattern.hpp.
struct TokenRule {
  std::string_view token;
  std::string_view context{};
  TokenRewrite rewrite{};
};

// Returns the rules in priority order. The longest match wins, counting the context, and ties go to
// the earlier rule. The rules assume that a caption ends with a line feed.
std::vector<TokenRule> build_token_rules();

// A fast path that bypasses the rules: returns the length of a prefix of `text` that they would
// leave unchanged. The prefix consists of ASCII words, each followed by one space, and covers most
// of a typical caption.
std::size_t get_plain_prefix_length(std::string_view text);

// Returns the named subpatterns and word lists that the rules refer to.
std::vector<lexer::Definition> build_token_definitions();

}  // namespace cc12m
