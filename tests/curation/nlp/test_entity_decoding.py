"""Corrections of the model's output. Captions annotate its person probability as [0.9:words]."""

import random
import re

import numpy as np
import pytest

from cc12m.curation.nlp.casing import normalize_caption
from cc12m.curation.nlp.entity_decoding import CLASSES, decode_entities
from cc12m.curation.nlp.rewriting import mask_person_names

MIN_PERSON_PROBABILITY = 0.3


def mask_annotated(annotated):
    """Mask a caption as if the model had returned the probabilities that it is annotated with."""
    caption, person_probabilities = "", []
    for text, probability, name in re.findall(r"([^[]*)(?:\[([\d.]+):(.*?)\])?", annotated):
        caption += text + name
        person_probabilities += [0.0] * len(text)
        if name:
            person_probabilities += [float(probability)] * len(name)
    probabilities = np.zeros((len(caption), len(CLASSES)), np.float32)
    probabilities[:, CLASSES.index("person")] = person_probabilities
    probabilities[:, CLASSES.index(None)] = 1 - np.array(person_probabilities)
    entities = decode_entities(caption, probabilities, MIN_PERSON_PROBABILITY)
    return mask_person_names(caption, entities)


@pytest.mark.parametrize(
    "annotated",
    [
        "A dog leaps for [1:Frisbee]",
        "A girl in a pink [1:tutu]",
        "A fluffy [1:Sheltie] runs",
        "A [0.9:Jack Russell Terrier] on a lawn",
        "[0.9:Oregano] growing in a field",
        "A wall with [0.9:grafitti]",
        "Image courtesy of [1:NASA]",
        "A plaque at [0.8:SOAS]",
        "Hurricane [1:Isabel] from space",
        "[1:HMAS Melbourne] at sea",
        "The roof of [0.9:Rod Laver] Arena",
        "A moon seen by the [0.5:Galileo] probe",
        "The crew of [0.02:Apollo] 11",
        "A patient with [1:Addison]'s disease",
        "The frigate [1:Jean Bart] at anchor",
        "The village of [1:Zennor] at dusk",
        "A poster for the film [0.9:Amadeus]",
        "A page of the famous [0.9:Dresdner] codex",
        "A casino in [1:Monte Carlo]",
        "A girl with her pony [1:Bella]",
        "[1:Dolly], the cloned sheep, in a museum",
        "A statue of [0.9:Our Lady]",
        "[1:People] waiting for a train",
    ],
)
def test_false_positives_are_not_masked(annotated):
    assert mask_annotated(annotated) == re.sub(r"\[[\d.]+:|\]", "", annotated)


@pytest.mark.parametrize(
    ("annotated", "expected"),
    [
        ("[0.8:Rice] speaks", "<PERSON> speaks"),
        ("Archbishop [0.8:Tutu] speaks", "Archbishop <PERSON> speaks"),
        ("A man dressed as [1:Jack Sparrow]", "A man dressed as <PERSON>"),
        ("A young [0.8:Xiomara] at home", "A young <PERSON> at home"),
        ("An [0.8:Obama] poster", "An <PERSON> poster"),
        ("[1:Taylor Swift] Stadium Tour", "<PERSON> Stadium Tour"),
        ("A statue of [0.02:Achilles]", "A statue of <PERSON>"),
        ("A bust of [1:Peter] the [0.5:Great] in Moscow", "A bust of <PERSON> in Moscow"),
        ("A seal of [1:Edward] III", "A seal of <PERSON>"),
        ("A church by F. W. [1:Petre]", "A church by <PERSON>"),
        ("Ellen-[1:Marie Hooper]-Bradford waves", "<PERSON> waves"),
        ("[1:Sammy Davis], [1:Jr]. sings", "<PERSON>. sings"),
        ("[1:Obama]'s reaction to the vote", "<PERSON>'s reaction to the vote"),
        ("[1:Ann], the dog trainer", "<PERSON>, the dog trainer"),
        ("With his dog [1:John Muir] hikes", "With his dog <PERSON> hikes"),
        ("In the film [1:John Wayne] rides", "In the film <PERSON> rides"),
        ("[1:Trump] speaks", "<PERSON> speaks"),
        ("[1:Musk] speaks", "<PERSON> speaks"),
    ],
)
def test_whole_names_are_masked(annotated, expected):
    assert mask_annotated(annotated) == expected


def test_entities_are_sorted_and_disjoint_for_any_model_output():
    tokens = ["a", "the", "Great", "F.", "III", "Peter", "tutu", "<PERSON>", "ß", "-", "'s", "é"]
    generator, array_generator = random.Random(0), np.random.default_rng(0)
    for _ in range(500):
        caption = " ".join(generator.choices(tokens, k=generator.randrange(10)))
        assert len(normalize_caption(caption)) == len(caption)
        probabilities = array_generator.dirichlet([0.2] * len(CLASSES), len(caption))
        entities = decode_entities(caption, probabilities, MIN_PERSON_PROBABILITY)
        offsets = [offset for start, end, _ in entities for offset in (start, end)]
        assert [0, *offsets, len(caption)] == sorted([0, *offsets, len(caption)])
