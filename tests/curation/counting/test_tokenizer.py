"""Tokenization in the style of CC3M's released captions."""

import pytest

from cc12m.curation.counting.tokenizer import tokenize


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The dog's T-shirt, wet.", "the dog 's t - shirt , wet ."),
        ("They’re here; I don't, CAN'T, won't", "they 're here ; i do not , can not , will not"),
        ("<PERSON>'s hat (<PERSON>)", "<PERSON> 's hat ( <PERSON> )"),
        ("$19.95 for 1,000 3.5mm in 2019.", "$19.95 for 1,000 3.5mm in 2019 ."),
        ("Mr. O'Neil vs. the U.S. team", "mr. o'neil vs. the u.s. team"),
        ("Wait... 'stop'--now", "wait ... ' stop ' -- now"),
        ("CAFÉ\xa0cafe\u0301 co\xadop हिन्दी ❤\ufe0f!", "café cafe\u0301 coop हिन्दी ❤\ufe0f !"),
        ("'Más' O'Día, 'déjà'", "' más ' o'día , ' déjà '"),
        ("Zoë's cafe\u0301's I'd've Q's", "zoë 's cafe\u0301 's i 'd 've q 's"),
        ("Т.Е. ٣٤½ 東京、大阪", "т.е. ٣٤½ 東京 、 大阪"),
        (" \t\n\u200b", ""),
    ],
)
def test_raw_text_is_tokenized_in_cc3ms_style(text, expected):
    assert tokenize(text) == expected.split()
