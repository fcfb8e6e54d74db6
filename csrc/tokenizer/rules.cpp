// These rules reproduce the observed output of pycocoevalcap's tokenizer, including its arbitrary
// limits. The tokenizer's oracle tests compare the two.
#include "tokenizer/rules.hpp"

#include <array>

namespace cc12m {

// clang-format off
std::vector<lexer::Definition> build_token_definitions() {
  return {
      {"space", R"([ \t\n\u0085\u00A0\u2000-\u200A\u3000])"},
      {"gap", R"([ \u00A0])"},
      {"letter", R"([A-Za-z\p{letter}])"},
      {"digit", R"([0-9\p{digit}])"},
      {"alnum", R"([A-Za-z0-9\p{letter}\p{digit}])"},
      {"hyphen", R"([-_\u058A\u2010\u2011])"},
      {"fraction_bar", R"(\\?/ | \u2044)"},
      {"typeset_apostrophe", R"([’\u0092] | (?i:&apos;))"},
      {"apostrophe", R"(' | {typeset_apostrophe})"},
      {"any_apostrophe", R"({apostrophe} | [`‘‛\u0091])"},

      // Ordinary words may also contain combining marks, soft hyphens and a few HTML entities.
      {"word_letter", R"([A-Za-z\p{letter}\p{mark}\u00AD] | (?i:&[aeiouAEIOU](acute|grave|uml);))"},
      {"word_part", R"({word_letter} ({word_letter}|{digit})*)"},
      {"word", R"({word_part} ([.!?] {word_part})*)"},
      {"clitic", R"((?i:s|m|d|re|ve|ll))"},
      {"negation", R"([nN] {any_apostrophe} [tT])"},
      {"initials", R"([A-Za-z] (\.[A-Za-z])+)"},

      // well-known, snake_case, o'clock; 1.5-inch, U.S.-made; AT&T
      {"compound_part", R"(([dDlLoO] {any_apostrophe} {alnum})? {alnum}+)"},
      {"compound", R"({compound_part} ({hyphen} {compound_part})*)"},
      {"dotted_compound", R"([A-Za-z0-9] [A-Za-z0-9.,\u00AD]*
                             (- ([A-Za-z0-9\u00AD]+ | {initials}\.))+)"},
      {"company", R"([A-Z]+ (([+&] | (?i:&amp;)) [A-Z]+)+)"},
      {"slash_part", R"([A-Za-z0-9]+ (-[A-Za-z]+){0,2})"},

      {"url_end", R"([^ \t\n"<>|(){}.,!?-])"},
      {"url_path", R"(/ [^ \t\n"<>|()]+ {url_end})"},
      {"mail_label", R"([^ \t\n\u00A0"<>|(){}.]+)"},
      {"tag_name", R"([A-Za-z] [A-Za-z0-9_:.-]*)"},
      {"attribute", R"({tag_name} ([ ]* = [ ]* ("[^"\n]*" | '[^'\n]*'))?)"},
      {"tag", R"(< ({tag_name} ([ ]+ {attribute})* [ ]* /? | /{tag_name}) [ ]* >
               | < [!?] [A-Za-z-] [^>\n]* >)"},
      {"eye", R"(['<=>^x~-])"},

      // Abbreviations that may end a sentence. Some are also common words unless capitalised.
      {"closing_abbreviation", R"((?i:
          al|ala|apr|ariz|assn|aug|bancorp|bhd|bldg|blvd|bros|calif|co|colo|conn|corp|cos|ct|dak
          |dec|ed\.d|esq|est|etc|ext|feb|fla|fri|ga|inc|ind|intl|jan|jr|jul|jun|kan|kans|ky|ltd|mar
          |md|mich|minn|mo|mon|mont|neb|nev|nov|oct|okla|penn|ph\.d|plc|rd|rt|sep|sept|seq|sq|sr
          |sys|tel|tenn|thu|thurs|tue|tues|univ|va|vt|wed|wis|wisc|wyo|p?pt[ey]s?
          |[A]rk|[A]z|[D]el|[I]ll|[L]a|[M]ass|[M]iss|[O]re|[P]a|[T]ex|[W]ash))"},
      // Abbreviations that precede another word.
      {"opening_abbreviation", R"((?i:
          adj|adm|adv|alex|assoc|asst|atty|attys|ave|brig|capt|cf|cie|cmdr|col|comdr|cpl|dept|det
          |dr|drs|elec|ens|ft|gen|gov|govs|hon|insp|invt|jos|lieut|lt|m[ft]g|maj|messrs|mlle|mme|mr
          |mrs|ms|msgr|mt|natl|pfc|ph|pres|prof|profs|pvt|rep|reps|rev|sen|sens|sfc|sgt|spc|st|ste
          |supt|treas|vs|wm))"},
      {"number_abbreviation", R"((?i:art|ca|fig|figs|no|nos|op|pp|prop))"},
      {"sentence_opener", R"((?i:
          [A](|bout|ccording|dditionally|fter|n|s|t)|[B]ut|[E]arlier|[H](e|er|ere|owever)|[I](f|n|t)
          |[L]ast|[M](any|ore|r\.|s\.)|[N]ow|[O](nce|ne|ther|ur)|[S](he|ince|o|ome|uch)
          |[T]h(at|e|eir|en|ere|ese|ey|is)|[W](e|hat|hen|hile)|[Y](et|ou)))"},
      {"file_extension", R"((?i:
          bat|bmp|c|cgi|class|cpp|dll|doc|docx|exe|gif|gz|h|htm|html|jar|java|jpeg|jpg|mov|mp3|pdf
          |php|pl|png|ppt|ps|py|sql|tar|txt|wav|x|xml|zip))"},
  };
}

std::vector<TokenRule> build_token_rules() {
  const auto replace_with = [](std::string_view text) { return TokenRewrite{{}, text}; };
  const TokenRewrite dropped = replace_with("");
  const TokenRewrite no_soft_hyphens{{{"\u00AD", ""}}};
  const TokenRewrite ampersands{{{"&amp;", "&"}, {"&Amp;", "&"}, {"&AMP;", "&"}}};
  // Spaces inside a token become no-break spaces, so that they are not token separators.
  const TokenRewrite keep_spaces{{{" ", "\u00A0"}}};
  const TokenRewrite parentheses{{{"(", "-lrb-"}, {")", "-rrb-"}, {" ", "\u00A0"}}};
  // U+0080 to U+0097 are Windows-1252 punctuation that was decoded as Latin-1.
  const TokenRewrite ascii_quotes{{
      {"’", "'"}, {"›", "'"}, {"\u0092", "'"}, {"&apos;", "'"},
      {"‘", "`"}, {"‹", "`"}, {"‛", "`"}, {"\u0091", "`"},
      {"“", "``"}, {"«", "``"}, {"\u0093", "``"},
      {"”", "''"}, {"»", "''"}, {"\u0094", "''"}, {"&quot;", "''"},
  }};

  return {
      // can not, gon na, 't is, dog 's, do n't
      {"(?i:can)", "(?i:not)"},
      {"(?i:gon|wan)", "(?i:na)"},
      {"(?i:got)", "(?i:ta)"},
      {"(?i:gim|lem)", "(?i:me)"},
      {"'[tT]", "(?i:is|was)"},
      {"{word}", "{apostrophe}{clitic}", no_soft_hyphens},
      {R"([A-Za-z\u00AD]* [A-MO-Za-mo-z] \u00AD*)", "{negation}", no_soft_hyphens},
      {"[A-Za-z]+"},  // Lets most words skip the next rule's search for soft hyphens.
      {"{word}", "", no_soft_hyphens},

      // Words that keep an apostrophe: rock 'n' roll, '90s, y' all, O'Neil, ma'am
      {"{apostrophe} (?i:n {apostrophe}? | em | till? | cause | [2-9]0s)"},
      {"{apostrophe} [0-9]{2}", "{space}"},
      {"(?i:d|j|l|ol|dunkin|somethin) {apostrophe}"},
      {"[yY] {apostrophe}", "{letter}"},
      {"[A-HJ-XZn] {any_apostrophe} {letter} {letter}+"},
      {"{letter}+ [aeiouyAEIOUY] {any_apostrophe} [aeiouA-Z] {letter}*"},
      {R"((?i:cap{apostrophe}n|c{apostrophe}est|c'mon|cont'd\.?|e'er|ev'ry|li'l|nat'l|nor'easter
              |s'mores|o{any_apostrophe}o))"},

      // URLs, e-mail addresses, @names, #tags and markup
      {R"((?i:https?://) [^ \t\n"<>|(){}]+ {url_end})"},
      {R"((?i:www)\. ([^ \t\n"<>|(){}.,!?]+ \.)+ [A-Za-z]{2,4} {url_path}?)"},
      // The range from the comma to the backtick excludes capitals and digits from bare domains.
      {R"(([^ \t\n!"$'(),-`{|}]+ \.)+ (?i:com|edu|net|org) {url_path}?)"},
      {R"((< | (?i:&lt;))? [A-Za-z0-9] [^ \t\n\u00A0"<>|(){}]*
          @ {mail_label} (\. {mail_label})* >?)"},
      {"@ [A-Za-z_] [A-Za-z0-9_]*"},
      {"# {word_letter}+"},
      {"{tag}", "", keep_spaces},

      // Clitics. A straight quote before any other letters opens a quotation.
      {"{apostrophe}{clitic} | {negation}", "[^A-Za-z]", ascii_quotes},
      {"'", R"([A-Za-z] [^ \t\n\u00A0])", dropped},
      {"{apostrophe}{clitic} | {negation}", "", ascii_quotes},

      // Numbers, dates, fractions and telephone numbers
      {R"([-+]? ({digit}+ | {digit}* ([.,:\u00AD\u066B\u066C] {digit}+)+))", "", no_soft_hyphens},
      {"{digit}{1,2} [-/] {digit}{1,2} [-/] {digit}{2,4}"},
      {R"(({digit}{1,4} (-|{gap}))? {digit}{1,4} {fraction_bar} {digit}{1,4})", "", keep_spaces},
      {"[⁺⁻₊₋]? ([⁰¹²³⁴-⁹]+ | [₀-₉]+)"},
      {R"((\( [0-9]{2,3} \) {gap}? | \+{0,2} ([0-9]{2,4} (-|{gap})){1,2})
          [0-9]{3,4} (-|{gap})? [0-9]{3,5})", "", parentheses},
      {R"((\+{0,2} [0-9]{2,4} \.)? [0-9]{2,4} \. [0-9]{3,4} \. [0-9]{3,5})"},

      // Tokens that keep their dot. An initial loses it at the end of a sentence: "plan B. The".
      // With its context, the first rule beats a word that is one letter longer, so "etc.a" is
      // split but "etc.an" is not.
      {R"({closing_abbreviation} \.)", ".{0,2}"},
      {R"(({opening_abbreviation} | {initials} | [A-Za-z]) \.)"},
      {"[A-Za-z]", R"(\. {space}+ ({sentence_opener} | {tag}) {space})"},
      {R"((?i:pt(e|y))\.)", "{space} (?i:ltd|lim)"},
      {R"({number_abbreviation} \.)", "{space}? {digit}"},
      {R"(({word} | {compound} | {dotted_compound}) \.)", "[,;:、]", no_soft_hyphens},
      {R"({company} \.)", "[,;:、]", ampersands},
      {R"((({word_letter}|{digit})+ \.)+ {file_extension})", "{space} | [.,!?]"},

      // Compounds, currencies such as US$, and a few fixed words
      {"{compound} | {dotted_compound}", "", no_soft_hyphens},
      {R"({slash_part} (\\?/ {slash_part}){1,2})"},
      {"{company}", "", ampersands},
      {R"((?i:(canada|eu|japan|korean|non|sino)-u\.s | u\.s\.-u\.(k|s\.s\.r)))", "{space}"},
      {R"([A-Z]*\$ | (?i:anti-|pro-|c\+\+|c#|f#|s&p-500|s&ls|-(l|r)(r|s|c)b-))"},

      // Emoticons
      {R"([<>]? [:;=] ['*o-]? [()@DOP\[\\\]dp{|])", "[^A-Za-z0-9]", parentheses},
      {R"({eye}_{eye} | \( {eye} [_.]? {eye} \) | \( ['<=>^x~] - ['<=>^x~`] \))", "", parentheses},

      // HTML entities
      {"(?i:&amp;)", "", replace_with("&")},
      {"(?i:&lt;)", "", replace_with("<")},
      {"(?i:&gt;)", "", replace_with(">")},
      {"(?i:&(nbsp|md|mdash|ndash);)", "", dropped},
      {"(?i:&(#[0-9]+|cdq|ht|lr|odq|qc|ql|qr|tl|ur);)"},

      // Punctuation and symbols
      {R"('' | (?i:&quot;|&apos;) | [`‘’‚‛“”„‟‹›«»\u0091-\u0094]{1,2})", "", ascii_quotes},
      {R"(\.{3,5} | (\.{gap}){2,4} \. | -{2,4})", "", dropped},
      {R"(-+ | [?!]+ | \*+ | (\\\*){1,3} | @+ | #+ | _+ | << | >>)"},
      {"[(]", "", replace_with("-lrb-")},
      {"[)]", "", replace_with("-rrb-")},
      {R"(\[)", "", replace_with("-lsb-")},
      {R"(\])", "", replace_with("-rsb-")},
      {"[{]", "", replace_with("-lcb-")},
      {"[}]", "", replace_with("-rcb-")},
      {"¢", "", replace_with("cents")},
      {"£", "", replace_with("#")},
      {R"([¤€₠\u0080])", "", replace_with("$")},
      {"[¼½¾⅓⅔]", "", {{{"¼", "1/4"}, {"½", "1/2"}, {"¾", "3/4"}, {"⅓", "1/3"}, {"⅔", "2/3"}}}},
      {R"([%&+/<=>\\^|~\p{symbol}])"},

      // Spaces, dashes, quotes, emoji and any other character that no rule above matches
      {R"([ \t\u00A0\u2000-\u200A\u3000]+ | .)", "", dropped},
  };
}
// clang-format on

std::size_t get_plain_prefix_length(std::string_view text) {
  // A lookup table, because a branch on letter or space would be mispredicted at every word.
  static constexpr std::array<char, 256> kLowerCase = [] {
    std::array<char, 256> lower{};
    lower[' '] = ' ';
    for (char c = 'a'; c <= 'z'; ++c) lower[c] = lower[c - 'a' + 'A'] = c;
    return lower;
  }();
  std::size_t length = 0;
  char previous = ' ';
  for (std::size_t position = 0; position < text.size(); ++position) {
    const char lower = kLowerCase[static_cast<unsigned char>(text[position])];
    if (lower == 0) break;
    // The rules split an ASCII word only at nn, mm or tt, as in "gonna", "gimme" and "gotta".
    if (lower == previous && (lower == ' ' || lower == 'n' || lower == 'm' || lower == 't')) break;
    length = previous == ' ' ? position : length;
    previous = lower;
  }
  return length;
}

}  // namespace cc12m
