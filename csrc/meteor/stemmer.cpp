// The steps and their names follow Porter's description of the algorithm.
#include "meteor/stemmer.hpp"

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <utility>

namespace cc12m::meteor {
namespace {

using View = std::u16string_view;

struct SuffixRule {
  View from, to;
  // If not empty, the suffix must be preceded by one of these letters.
  View preceding_letters = {};
};

constexpr SuffixRule kIrregular[] = {
    {u"skis", u"ski"},    {u"skies", u"sky"},  {u"dying", u"die"},    {u"lying", u"lie"},
    {u"tying", u"tie"},   {u"idly", u"idl"},   {u"gently", u"gentl"}, {u"ugly", u"ugli"},
    {u"early", u"earli"}, {u"only", u"onli"},  {u"singly", u"singl"}, {u"sky", u"sky"},
    {u"news", u"news"},   {u"howe", u"howe"},  {u"atlas", u"atlas"},  {u"cosmos", u"cosmos"},
    {u"bias", u"bias"},   {u"andes", u"andes"}};

constexpr View kFinalAfterStep1a[] = {u"inning",  u"outing",  u"canning", u"herring",
                                      u"earring", u"proceed", u"exceed",  u"succeed"};

// Only a step's longest suffix is tried, so each table has its longer suffixes first.
constexpr SuffixRule kStep2[] = {
    {u"ational", u"ate"}, {u"fulness", u"ful"}, {u"iveness", u"ive"},  {u"ization", u"ize"},
    {u"ousness", u"ous"}, {u"biliti", u"ble"},  {u"lessli", u"less"},  {u"tional", u"tion"},
    {u"alism", u"al"},    {u"aliti", u"al"},    {u"ation", u"ate"},    {u"entli", u"ent"},
    {u"fulli", u"ful"},   {u"iviti", u"ive"},   {u"ousli", u"ous"},    {u"abli", u"able"},
    {u"alli", u"al"},     {u"anci", u"ance"},   {u"ator", u"ate"},     {u"enci", u"ence"},
    {u"izer", u"ize"},    {u"bli", u"ble"},     {u"ogi", u"og", u"l"}, {u"li", u"", u"cdeghkmnrt"}};

constexpr SuffixRule kStep3[] = {{u"ational", u"ate"}, {u"tional", u"tion"}, {u"alize", u"al"},
                                 {u"icate", u"ic"},    {u"iciti", u"ic"},    {u"ical", u"ic"},
                                 {u"ness", u""},       {u"ful", u""}};
constexpr SuffixRule kStep3InR2[] = {{u"ative", u""}};

constexpr SuffixRule kStep4[] = {
    {u"ement", u""}, {u"able", u""}, {u"ance", u""}, {u"ence", u""}, {u"ible", u""},
    {u"ment", u""},  {u"ant", u""},  {u"ate", u""},  {u"ent", u""},  {u"ion", u"", u"st"},
    {u"ism", u""},   {u"iti", u""},  {u"ive", u""},  {u"ize", u""},  {u"ous", u""},
    {u"al", u""},    {u"er", u""},   {u"ic", u""}};

bool is_one_of(char16_t c, View letters) { return letters.find(c) != View::npos; }

// A y that acts as a consonant is written Y while the steps run.
bool is_vowel(char16_t c) { return is_one_of(c, u"aeiouy"); }

class Stemmer {
 public:
  explicit Stemmer(std::u16string word) : word_(std::move(word)) {
    if (word_.front() == '\'') word_.erase(0, 1);
    for (std::size_t i = 0; i < word_.size(); ++i) {
      if (word_[i] == 'y' && (i == 0 || is_vowel(word_[i - 1]))) word_[i] = 'Y';
    }
    r1_ = find_region_start(0);
    for (const View prefix : {u"gener", u"commun", u"arsen"}) {
      if (word_.compare(0, prefix.size(), prefix) == 0) r1_ = prefix.size();
    }
    r2_ = find_region_start(r1_);
  }

  std::u16string run() && {
    remove_suffix(match_suffix({u"'s'", u"'s", u"'"}));
    apply_step_1a();
    if (std::count(std::begin(kFinalAfterStep1a), std::end(kFinalAfterStep1a), word_) == 0) {
      apply_step_1b();
      apply_step_1c();
      apply_rules(kStep2, r1_);
      if (!apply_rules(kStep3, r1_)) apply_rules(kStep3InR2, r2_);
      apply_rules(kStep4, r2_);
      apply_step_5();
    }
    std::replace(word_.begin(), word_.end(), u'Y', u'y');
    return std::move(word_);
  }

 private:
  // Returns the position after the first consonant that follows a vowel, searching from `start`.
  std::size_t find_region_start(std::size_t start) const {
    for (std::size_t i = start + 1; i < word_.size(); ++i) {
      if (is_vowel(word_[i - 1]) && !is_vowel(word_[i])) return i + 1;
    }
    return word_.size();
  }

  bool ends_with(View suffix) const {
    return word_.size() >= suffix.size() &&
           std::equal(suffix.rbegin(), suffix.rend(), word_.rbegin());
  }

  // Returns the length of the first of `suffixes` that the word ends with, or 0.
  std::size_t match_suffix(std::initializer_list<View> suffixes) const {
    for (const View suffix : suffixes) {
      if (ends_with(suffix)) return suffix.size();
    }
    return 0;
  }

  void remove_suffix(std::size_t letter_count) { word_.resize(word_.size() - letter_count); }

  bool has_vowel_before_last(std::size_t letter_count) const {
    return word_.size() > letter_count &&
           std::any_of(word_.data(), word_.data() + word_.size() - letter_count, is_vowel);
  }

  bool has_short_syllable_ending_at(std::size_t end) const {
    if (end < 2 || is_vowel(word_[end - 1]) || !is_vowel(word_[end - 2])) return false;
    return end == 2 || (!is_vowel(word_[end - 3]) && !is_one_of(word_[end - 1], u"wxY"));
  }

  // Applies the first rule whose suffix matches, if that suffix starts at or after `region_start`.
  // Returns whether any suffix matched, even if it was not replaced.
  template <std::size_t N>
  bool apply_rules(const SuffixRule (&rules)[N], std::size_t region_start) {
    for (const SuffixRule& rule : rules) {
      if (!ends_with(rule.from)) continue;
      const std::size_t start = word_.size() - rule.from.size();
      if (start >= region_start &&
          (rule.preceding_letters.empty() || is_one_of(word_[start - 1], rule.preceding_letters))) {
        word_.replace(start, rule.from.size(), rule.to);
      }
      return true;
    }
    return false;
  }

  void apply_step_1a() {
    if (ends_with(u"sses")) {
      remove_suffix(2);
    } else if (match_suffix({u"ied", u"ies"})) {
      remove_suffix(word_.size() > 4 ? 2 : 1);
    } else if (ends_with(u"s") && !match_suffix({u"us", u"ss"}) && has_vowel_before_last(2)) {
      remove_suffix(1);
    }
  }

  void apply_step_1b() {
    if (const std::size_t length = match_suffix({u"eedly", u"eed"})) {
      if (word_.size() - length >= r1_) remove_suffix(length - 2);
      return;
    }
    const std::size_t length = match_suffix({u"ingly", u"edly", u"ing", u"ed"});
    if (length == 0 || !has_vowel_before_last(length)) return;
    remove_suffix(length);
    if (match_suffix({u"bb", u"dd", u"ff", u"gg", u"mm", u"nn", u"pp", u"rr", u"tt"})) {
      remove_suffix(1);
    } else if (match_suffix({u"at", u"bl", u"iz"}) ||
               (word_.size() == r1_ && has_short_syllable_ending_at(r1_))) {
      word_ += u'e';
    }
  }

  void apply_step_1c() {
    if (word_.size() > 2 && is_one_of(word_.back(), u"yY") && !is_vowel(word_[word_.size() - 2])) {
      word_.back() = 'i';
    }
  }

  void apply_step_5() {
    const std::size_t last = word_.size() - 1;
    if (ends_with(u"e")) {
      if (last >= r2_ || (last >= r1_ && !has_short_syllable_ending_at(last))) remove_suffix(1);
    } else if (ends_with(u"ll") && last >= r2_) {
      remove_suffix(1);
    }
  }

  std::u16string word_;
  // Where the regions R1 and R2 start.
  std::size_t r1_, r2_;
};

}  // namespace

std::u16string stem(std::u16string word) {
  if (word.size() <= 2) return word;
  for (const SuffixRule& irregular : kIrregular) {
    if (word == irregular.from) return std::u16string(irregular.to);
  }
  return Stemmer(std::move(word)).run();
}

}  // namespace cc12m::meteor
