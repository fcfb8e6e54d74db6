"""English text processing for the rules: lexicon, word arrays, named entities and rewriting."""
