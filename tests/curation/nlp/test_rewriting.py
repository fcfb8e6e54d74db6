"""Tests of caption rewriting. Each test caption marks its entities as [KIND:name]."""

import re

import pytest

from cc12m.curation.nlp.hypernyms import HypernymRewriter
from cc12m.curation.nlp.rewriting import Entity, mask_person_names
from cc12m.curation.preset import Preset

KINDS = {"P": "person", "O": "organisation", "L": "place", "M": "other"}
SETTINGS = Preset.load("cc3m").hypernyms
REWRITER = HypernymRewriter(SETTINGS.kinds, SETTINGS.heads)


def parse_annotations(annotated):
    """Return the caption without its annotations, and its entities."""
    caption, entities = "", []
    for text, kind, name in re.findall(r"([^[]*)(?:\[(\w):(.*?)\])?", annotated):
        caption += text + name
        if kind:
            entities.append(Entity(len(caption) - len(name), len(caption), KINDS[kind]))
    return caption, entities


def test_only_people_are_masked():
    annotated = "[P:Ada Lovelace]'s desk in [L:London], by [P:Bo] ([P:L])"
    assert (
        mask_person_names(*parse_annotations(annotated))
        == "<PERSON>'s desk in London, by <PERSON> (L)"
    )


@pytest.mark.parametrize(
    ("annotated", "expected"),
    [
        ("[P:Ada Lovelace] waves to a crowd", "person waves to a crowd"),
        ("Actor [P:Al Ray] at a premiere", "Actor at a premiere"),
        ("Actor [P:Al Ray] and actor [P:Bo Lee] at a premiere", "Actors at a premiere"),
        ("[P:Al Ray], [P:Cy Fox] and [P:Bo Lee] on a stage", "people on a stage"),
        ("Mr. [P:Ray] walks [P:Bo]'s dog", "person walks person's dog"),
        ("A tram in [L:Lisbon], [L:Portugal].", "A tram."),
        ("Fog over the [L:Golden Gate Bridge] at dawn", "Fog over the bridge at dawn"),
        ("A boat on [L:Lake Tahoe]", "A boat on lake"),
        ("A [O:British Airways] aircraft on a runway", "An aircraft on a runway"),
        ("An [M:Italian] soup in a bowl", "A soup in a bowl"),
        ("She wears a white [P:Al Ray] gown", "She wears a white gown"),
        ("A view of [L:London]'s skyline", "A view of the skyline"),
        ("A fan of the [O:Red Sox].", "A fan of the organization."),
        ("[L:Paris] is a city on a river", "place is a city on a river"),
        ("A pool at a villa, [L:Phuket], [L:Thailand].", "A pool at a villa."),
        ("The [M:Circus] is in town ([O:L])", "The Circus is in town (L)"),
        ("The cabinets are from [L:Italy].", "The cabinets are from place."),
        ("A vote at [L:City Hall] in [L:N.J].. It ended", "A vote at hall. It ended"),
        ("He salutes the [L:U.S]. flag on a hill", "He salutes the flag on a hill"),
        ("The last stage of the [M:Vuelta] 2012 in [L:Spain]", "The last stage"),
        ("A fan of the [O:Sox] [M:2012 Vuelta] team", "A fan of the team"),
        ('A mark for sale""[M:Zorbo]"" here', "A mark for sale thing here"),
        ("In [L:Rome], [P:Al Ray] waves", "person waves"),
        ("Rows and rows of  pines , more and more", "Rows and rows of  pines , more and more"),
    ],
)
def test_names_are_removed_or_replaced_by_hypernyms(annotated, expected):
    assert REWRITER.rewrite_caption(*parse_annotations(annotated)) == expected
