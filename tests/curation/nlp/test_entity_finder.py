"""Name masking and hypernyms with the default named-entity model."""

import pytest

from cc12m.curation.model_outputs import ModelOutputCache
from cc12m.curation.nlp.entity_finder import EntityFinder
from cc12m.curation.nlp.hypernyms import HypernymRewriter
from cc12m.curation.nlp.rewriting import mask_person_names
from cc12m.curation.preset import Preset
from cc12m.models.runtime import Runtime

CC12M = Preset.load("cc12m")
CC3M = Preset.load("cc3m")
CAPTIONS_WITHOUT_NAMES = [
    "Dog catching Frisbee .",
    "Two men are playing Frisbee",
    "A girl in a pink tutu",
    "a girl in a tutu dances",
    "A Yorkie trying to catch a red toy .",
    "A Jack Russell Terrier jumps into a stream",
    "A Dalmatian is playing in the snow",
    "Two Dalmatians run on a beach",
    "A kangaroo with joey",
]


@pytest.fixture(scope="module")
def finder():
    return EntityFinder(CC12M.models.entities, Runtime.detect())


def mask_captions(finder, captions):
    entities = finder.find_entities(captions, CC12M.person_names.min_probability)
    return list(map(mask_person_names, captions, entities))


def test_common_nouns_breeds_and_named_things_are_not_masked(finder):
    captions = [*CAPTIONS_WITHOUT_NAMES, "A photo by NASA", "The eye of Hurricane Wilma"]
    assert mask_captions(finder, captions) == captions


def test_the_model_sees_each_distinct_caption_with_a_possible_name_once(finder):
    captions = ["A photo of Ada Lovelace", "A dog on a beach", "A photo of Ada Lovelace"]
    cache, batch_sizes = ModelOutputCache(), []

    def record_batch_size(_model, _inputs, output):
        batch_sizes.append(len(output.logits))

    with finder._model.register_forward_hook(record_batch_size):
        for min_probability in (0.3, 0.5):
            entities = finder.find_entities(captions, min_probability, cache)
            assert entities == [[(11, 23, "person")], [], [(11, 23, "person")]]
    assert batch_sizes == [1]


def test_hypernyms_replace_whole_names_but_no_common_noun(finder):
    cases = {caption: caption for caption in CAPTIONS_WITHOUT_NAMES} | {
        "The statue of Alexander the Great": "The statue of person",
        "A statue of Richard the Lionheart in a square": "A statue of person in a square",
        "A photo by NASA": "A photo",
    }
    rewriter = HypernymRewriter(CC3M.hypernyms.kinds, CC3M.hypernyms.heads)
    entities = finder.find_entities(list(cases))
    assert list(map(rewriter.rewrite_caption, cases, entities)) == list(cases.values())


def test_names_are_masked_in_any_letter_case_and_position(finder):
    long_prefix = "a hyperparameterised, unphotogenic chrysanthemum; " * 60
    cases = {
        "Barack Obama's dog on a lawn in Chicago": "<PERSON>'s dog on a lawn in Chicago",
        "a portrait of angela merkel in a garden": "a portrait of <PERSON> in a garden",
        "a photo of barack obama on a stage": "a photo of <PERSON> on a stage",
        "a portrait of frank sinatra": "a portrait of <PERSON>",
        "a portrait of desmond tutu": "a portrait of <PERSON>",
        "A photo of jennifer at the beach": "A photo of <PERSON> at the beach",
        "A photo of ❤️Emma Watson❤️ on a stage": "A photo of ❤️<PERSON>❤️ on a stage",
        "A cake for Emma🎉, ©John Smith": "A cake for <PERSON>🎉, ©<PERSON>",
        "A SPEECH BY ANGELA MERKEL": "A SPEECH BY <PERSON>",
        "🐕 A book by John F. Kennedy and Zoë O'Brien": "🐕 A book by <PERSON> and <PERSON>",
        "A duet by Ann Lopez & Bo Miller": "A duet by <PERSON> & <PERSON>",
        "The War Years By: Freia Hooper-Bradford": "The War Years By: <PERSON>",
        "<PERSON> with a dog": "<PERSON> with a dog",
        "A red fox in the snow": "A red fox in the snow",
        long_prefix + "Photo by Maria Lopez": long_prefix + "Photo by <PERSON>",
    }
    assert mask_captions(finder, list(cases)) == list(cases.values())
