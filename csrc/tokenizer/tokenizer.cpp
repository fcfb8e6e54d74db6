#include "tokenizer/tokenizer.hpp"

#include <algorithm>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/parallel.hpp"
#include "base/utf8.hpp"
#include "lexer/scanner.hpp"
#include "tokenizer/rules.hpp"
#include "tokenizer/unicode.hpp"

namespace cc12m {
namespace {

// Each block is about 0.5 ms of work, enough to amortise starting a thread.
constexpr std::size_t kCaptionsPerBlock = 2048;

std::vector<lexer::Rule> to_lexer_rules(const std::vector<TokenRule>& rules) {
  std::vector<lexer::Rule> patterns;
  for (const TokenRule& rule : rules) patterns.push_back({rule.token, rule.context});
  return patterns;
}

struct Grammar {
  std::vector<TokenRule> rules = build_token_rules();
  lexer::Automaton automaton{to_lexer_rules(rules),
                             {unicode::build_character_classes(), build_token_definitions()}};
};

const Grammar& get_grammar() {
  // Never destroyed, because a daemon thread may still be tokenising while the process exits.
  static const Grammar& instance = *new Grammar;
  return instance;
}

// Applies `substitution` to every occurrence in `text` at or after `start`, in one pass.
void substitute(Substitution substitution, std::size_t start, std::string& text) {
  const auto [from, to] = substitution;
  std::size_t match_start = text.find(from, start);
  if (match_start == std::string::npos) return;
  const std::string suffix = text.substr(match_start);
  text.resize(match_start);
  for (std::size_t position = 0; position < suffix.size(); position = match_start + from.size()) {
    match_start = std::min(suffix.find(from, position), suffix.size());
    text.append(suffix, position, match_start - position);
    if (match_start < suffix.size()) text += to;
  }
}

// pycocoevalcap's list also has -LRB- and similar tokens, but in upper case, so they never match.
bool is_punctuation(std::string_view token) {
  static constexpr std::string_view kPunctuation[] = {"'", "''", "`", "``", ".",  "?",  "!",
                                                      ",", ":",  ";", "-",  "--", "..."};
  return std::find(std::begin(kPunctuation), std::end(kPunctuation), token) !=
         std::end(kPunctuation);
}

// Holds the buffers that one thread reuses from caption to caption.
class Tokenizer {
 public:
  // The returned view is valid until the next call.
  std::string_view operator()(std::string_view caption) {
    const std::string_view line = to_single_line(caption);
    // A URL can end in a no-break space, which pycocoevalcap strips from the end of a line.
    const std::string_view content = utf8::rstrip(line);
    lexer::Scanner scanner(grammar_.automaton, line);
    tokens_.clear();
    for (std::size_t position = 0; position < content.size();) {
      const std::string_view plain_prefix =
          content.substr(position, get_plain_prefix_length(content.substr(position)));
      tokens_ += plain_prefix;
      position += plain_prefix.size();
      const auto [rule, end] = scanner.match(position);
      append_token(content.substr(position, end - position), grammar_.rules[rule].rewrite);
      position = end;
    }
    if (!tokens_.empty()) tokens_.pop_back();
    unicode::to_lower_in_place(tokens_);
    return tokens_;
  }

 private:
  std::string_view to_single_line(std::string_view caption) {
    line_ = caption;
    for (char& c : line_) c = c >= '\n' && c <= '\r' ? ' ' : c;  // \n, \v, \f and \r.
    substitute({"\u2028", " "}, 0, line_);
    substitute({"\u2029", " "}, 0, line_);
    return line_ += '\n';
  }

  void append_token(std::string_view token, const TokenRewrite& rewrite) {
    const std::size_t start = tokens_.size();
    tokens_ += rewrite.replacement.value_or(token);
    for (const Substitution& pair : rewrite.substitutions) substitute(pair, start, tokens_);
    const std::string_view rewritten = std::string_view(tokens_).substr(start);
    if (rewritten.empty() || is_punctuation(rewritten)) {
      tokens_.resize(start);
    } else {
      tokens_ += ' ';
    }
  }

  const Grammar& grammar_ = get_grammar();
  std::string line_;
  std::string tokens_;
};

}  // namespace

StringArray tokenize(const StringArray& captions, std::size_t thread_count) {
  std::vector<StringArray> blocks(count_blocks(captions.size(), kCaptionsPerBlock));
  for_each_block(captions.size(), kCaptionsPerBlock, thread_count, [&](Block block) {
    Tokenizer tokenizer;
    StringArray tokens;
    for (std::size_t row = block.begin; row < block.end; ++row) {
      tokens.push_back(tokenizer(captions[row]));
    }
    blocks[block.index] = std::move(tokens);
  });
  return StringArray::concatenate(blocks);
}

}  // namespace cc12m
