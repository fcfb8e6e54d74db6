"""Named-entity recognition with a Hugging Face token classifier."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cc12m.curation.model_outputs import ModelOutputCache
from cc12m.curation.nlp.casing import normalize_caption
from cc12m.curation.nlp.entity_decoding import CLASSES, decode_entities
from cc12m.curation.nlp.name_prefilter import may_contain_name
from cc12m.curation.nlp.rewriting import Entity, EntityKind
from cc12m.errors import UserError
from cc12m.models.pretrained.hub import resolve_snapshot
from cc12m.models.pretrained.loading import load_pretrained_model, load_tokenizer
from cc12m.models.runtime import Runtime

_KIND_BY_LABEL: dict[str, EntityKind] = {
    **dict.fromkeys(("PER", "PERSON"), "person"),
    "ORG": "organisation",
    **dict.fromkeys(("LOC", "GPE", "FAC"), "place"),
    **dict.fromkeys(("MISC", "NORP", "PRODUCT", "EVENT", "WORK_OF_ART"), "other"),
}
_WINDOW_OVERLAP_TOKENS = 32
_MAX_PADDING_FRACTION = 1 / 16  # Of a full batch. More padding costs more than another batch.
_MODEL_HINT = "Specify a named-entity recognition model"


class EntityFinder:
    """Finds the names of people, organisations and locations in captions.

    Args:
        name: A token classifier's name on Hugging Face, or its directory.
        runtime: The device and precision to run it with.

    Raises:
        UserError: The model cannot be loaded, or has no label for people.
    """

    def __init__(self, name: str, runtime: Runtime) -> None:
        model_files = resolve_snapshot(name)
        self.revision = model_files.revision
        self._runtime = runtime
        auto_class = "AutoModelForTokenClassification"
        self._model = load_pretrained_model(
            name, model_files.directory, auto_class, runtime, _MODEL_HINT
        )
        self._tokenizer = load_tokenizer(name, model_files.directory, _MODEL_HINT)
        id2label = self._model.config.id2label
        labels = [id2label[index].upper().rpartition("-")[2] for index in range(len(id2label))]
        label_kinds = [_KIND_BY_LABEL.get(label) for label in labels]
        if "person" not in label_kinds:
            raise UserError(f"{name} has no label PER or PERSON. {_MODEL_HINT}.")
        # [labels, classes]. It sums the probabilities of labels such as B-PER and I-PER.
        membership = [[label_kind == kind for kind in CLASSES] for label_kind in label_kinds]
        self._label_to_class = torch.tensor(membership).float().to(runtime.device)
        self._max_length = min(512, self._model.config.max_position_embeddings - 2)
        self._tokens_per_batch = 32_768 if runtime.device.type == "cuda" else 1024

    def find_entities(
        self,
        captions: Sequence[str],
        min_person_probability: float = 0.5,
        cache: ModelOutputCache | None = None,
    ) -> list[list[Entity]]:
        """Return the entities of each caption, sorted by offset.

        The model runs once on each distinct caption that may contain a name.

        Args:
            captions: Text in any letter case.
            min_person_probability: A word is a person's name at or above this probability.
                Otherwise it gets the most probable of the other classes.
            cache: The outputs of earlier calls, with any `min_person_probability`.
        """
        outputs = cache or ModelOutputCache()

        def decode_captions(texts: list[str]) -> Iterator[list[Entity]]:
            probabilities = outputs.get_or_compute(self, texts, self._compute_probabilities)
            return map(decode_entities, texts, probabilities, repeat(min_person_probability))

        return outputs.get_or_compute((self, min_person_probability), captions, decode_captions)

    def _compute_probabilities(self, captions: list[str]) -> list[NDArray[np.float32]]:
        """Return `[characters, classes]` per caption, non-zero only where a subword starts."""
        captions = list(map(normalize_caption, captions))
        probabilities = [np.zeros((len(text), len(CLASSES)), np.float32) for text in captions]
        caption_indices = [index for index, text in enumerate(captions) if may_contain_name(text)]
        if not caption_indices:
            return probabilities
        # Long captions are split into overlapping windows, because truncation could miss a name.
        windows = self._tokenizer(
            [captions[index] for index in caption_indices],
            truncation=True,
            max_length=self._max_length,
            stride=min(_WINDOW_OVERLAP_TOKENS, self._max_length // 4),
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        input_ids = windows["input_ids"]
        for window_indices in self._iter_length_buckets(input_ids):
            inputs = self._tokenizer.pad(
                {"input_ids": [input_ids[index] for index in window_indices]}, return_tensors="pt"
            )
            outputs = self._classify_tokens(inputs)
            for index, token_probabilities in zip(window_indices, outputs, strict=True):
                starts, ends = np.array(windows["offset_mapping"][index]).T
                text_tokens = np.flatnonzero(ends > starts)  # Special tokens have empty spans.
                sample_index = windows["overflow_to_sample_mapping"][index]
                target = probabilities[caption_indices[sample_index]]
                np.maximum.at(target, starts[text_tokens], token_probabilities[text_tokens])
        return probabilities

    def _iter_length_buckets(self, input_ids: list[list[int]]) -> Iterator[list[int]]:
        """Yield batches of indices with similar lengths. Padding would otherwise dominate."""
        max_padding = self._tokens_per_batch * _MAX_PADDING_FRACTION
        order = sorted(range(len(input_ids)), key=lambda index: len(input_ids[index]))
        while order:
            bucket = [order.pop()]
            padded_length, padding = len(input_ids[bucket[0]]), 0
            while order and (len(bucket) + 1) * padded_length <= self._tokens_per_batch:
                padding += padded_length - len(input_ids[order[-1]])
                if padding > max_padding:
                    break
                bucket.append(order.pop())
            yield bucket

    def _classify_tokens(self, inputs: Any) -> NDArray[np.float32]:
        """Return the probabilities `[windows, tokens, classes]`."""
        with torch.inference_mode():
            with self._runtime.autocast():
                logits = self._model(**inputs.to(self._runtime.device)).logits
            class_probabilities = logits.float().softmax(-1) @ self._label_to_class
            result: NDArray[np.float32] = class_probabilities.cpu().numpy()
        return result
