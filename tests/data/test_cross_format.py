"""One random corpus, written in every format, gives the same rows to every command."""

import csv
import gzip
import html
import json
import random
import tarfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from cc12m.cli import app
from cc12m.curation.preset import Preset
from cc12m.data.corpus import open_corpus
from cc12m.data.formats.text import text_file
from cc12m.data.retrieval_sets import open_retrieval_set
from fixtures.sample_files import make_jpeg, write_tar

WORDS = ["dog", "café", "red,", '"big"', '12"', "a;b", "x|y", "<b>", "&amp;", "[sic]", "it's", "犬"]


def make_corpus(seed, max_captions):
    """Map file names to captions. A number in each caption identifies its image."""
    rng = random.Random(seed)
    return {
        f"{number}.jpg": [
            " ".join([*rng.choices(WORDS, k=rng.randint(2, 6)), str(number)])
            for _ in range(rng.randint(1, max_captions))
        ]
        for number in sorted(rng.sample(range(100, 200), 8))
    }


def list_records(corpus):
    return [{"image": name, "caption": text} for name, texts in corpus.items() for text in texts]


def write_text(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def write_delimited(path, rows, **dialect):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def write_csv(directory, corpus):
    rows = [record.values() for record in list_records(corpus)]
    return write_delimited(directory / "a.csv", [("image", "caption"), *rows])


def write_spreadsheet_csv(directory, corpus):
    rows = [("", text, name) for name, texts in corpus.items() for text in texts]
    header = [("My photos", "", ""), ("", "", ""), ("Notes", "Alt Text", "File Name")]
    return write_delimited(directory / "a.csv", header + rows, delimiter=";").parent


def write_pandas_csv(directory, corpus):
    rows = [record.values() for record in list_records(corpus)]
    return write_delimited(directory / "a.csv", [(0, 1), *rows])


def write_pandas_csv_with_index(directory, corpus):
    rows = [(index, *record.values()) for index, record in enumerate(list_records(corpus))]
    return write_delimited(directory / "a.csv", [("", 0, 1), *rows])


def write_pandas_csv_with_ids(directory, corpus):
    rows = [(i, r["image"][:3], r["caption"]) for i, r in enumerate(list_records(corpus))]
    return write_delimited(directory / "a.tsv", [("", 0, 1), *rows], delimiter="\t")


def write_r_table(directory, corpus, separator=" ", header=("image", "caption")):
    """Follow the defaults of R's `write.table`, whose row names have no header cell."""
    rows = [(str(n), *record.values()) for n, record in enumerate(list_records(corpus), start=1)]
    dialect = {"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"}
    return write_delimited(directory / "a.txt", [header, *rows], delimiter=separator, **dialect)


def write_r_table_with_tabs(directory, corpus):
    return write_r_table(directory, corpus, "\t")


def write_r_table_with_default_header(directory, corpus):
    return write_r_table(directory, corpus, header=("V1", "V2"))


def write_unquoted_r_table(directory, corpus):
    records = enumerate(list_records(corpus), start=1)
    lines = [f"{n}\t{record['caption']}\t{record['image']}\n" for n, record in records]
    return write_text(directory / "a.tsv", "".join(["caption\timage\n", *lines]))


def write_json_lines_with_ids(directory, corpus):
    records = [{"id": int(name[:3]), "caption": texts} for name, texts in corpus.items()]
    return write_text(directory / "a.jsonl", "\n".join(map(json.dumps, records)))


def write_json_by_stem(directory, corpus):
    content = {name[:3]: {"caption": texts, "tags": "a, b"} for name, texts in corpus.items()}
    return write_text(directory / "a.json", json.dumps(content))


def write_caption_series(directory, corpus):
    rows = [(name, *texts, *[""] * (3 - len(texts))) for name, texts in corpus.items()]
    header = ("image", "caption_1", "caption_2", "caption_3")
    return write_delimited(directory / "a.csv", [header, *rows])


def write_list_cells(directory, corpus):
    rows = [(name, str(texts)) for name, texts in corpus.items()]
    return write_delimited(directory / "a.tsv", [("image", "captions"), *rows], delimiter="\t")


def write_token_file(directory, corpus):
    lines = [f"{name}#{n}\t{text}\n" for name in corpus for n, text in enumerate(corpus[name])]
    return write_text(directory / "a.token", "".join(lines))


def write_compressed_json_lines(directory, corpus):
    text = "\n".join(map(json.dumps, list_records(corpus)))
    (directory / "a.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    return directory


def write_wrapped_json(directory, corpus):
    return write_text(directory / "a.json", json.dumps({"model": "ours", "captions": corpus}))


def write_coco(directory, corpus):
    images = [{"id": index, "file_name": name} for index, name in enumerate(corpus)]
    annotations = [
        {"image_id": index, "caption": text}
        for index, texts in enumerate(corpus.values())
        for text in texts
    ]
    content = {"images": images, "annotations": annotations}
    return write_text(directory / "a.json", json.dumps(content))


def write_karpathy(directory, corpus):
    images = [
        {"filename": name, "split": "test", "sentences": [{"raw": text} for text in texts]}
        for name, texts in corpus.items()
    ]
    return write_text(directory / "a.json", json.dumps({"images": images}))


def write_parquet(directory, corpus):
    pq.write_table(pa.Table.from_pylist(list_records(corpus)), directory / "a.parquet")
    return directory


def write_embedded_parquet(directory, corpus):
    images = [(directory / name).read_bytes() for name in corpus]
    table = pa.table({"key": list(corpus), "jpg": images, "caption": list(corpus.values())})
    pq.write_table(table, directory / "a.parquet")
    return directory / "a.parquet"


def write_shard(directory, corpus):
    members = {name: (directory / name).read_bytes() for name in corpus}
    members |= {name.replace("jpg", "txt"): "\n".join(texts) for name, texts in corpus.items()}
    return write_tar(directory / "a.tar", members)


def write_sidecars(directory, corpus):
    for name, texts in corpus.items():
        write_text(directory / name.replace("jpg", "caption"), "\r\n".join(texts))
    return directory


def write_sidecars_with_image_extension(directory, corpus):
    for name, texts in corpus.items():
        write_text(directory / f"{name}.txt", "\n".join(texts))
    return directory


def write_shard_with_image_extension(directory, corpus):
    members = {name: (directory / name).read_bytes() for name in corpus}
    members |= {f"{name}.txt": "\n".join(texts) for name, texts in corpus.items()}
    return write_tar(directory / "a.tar", members)


def write_json_sidecars(directory, corpus):
    for name, texts in corpus.items():
        write_text(directory / name.replace("jpg", "json"), json.dumps({"caption": texts}))
    return directory


def write_embedded_parquet_without_ids(directory, corpus):
    images = [{"bytes": (directory / name).read_bytes(), "path": None} for name in corpus]
    table = pa.table({"image": images, "caption": list(corpus.values())})
    pq.write_table(table, directory / "a.parquet")
    return directory / "a.parquet"


def write_page(directory, corpus):
    tags = [f'<img src="{name}" alt="{html.escape(texts[0])}">' for name, texts in corpus.items()]
    return write_text(directory / "a.html", "".join(tags)).parent


WRITERS = [
    *(write_csv, write_spreadsheet_csv, write_caption_series, write_list_cells, write_token_file),
    *(write_compressed_json_lines, write_wrapped_json, write_coco, write_karpathy),
    *(write_parquet, write_embedded_parquet, write_shard, write_sidecars, write_page),
    *(write_pandas_csv, write_pandas_csv_with_index, write_pandas_csv_with_ids),
    *(write_json_lines_with_ids, write_json_by_stem, write_json_sidecars),
    *(write_sidecars_with_image_extension, write_shard_with_image_extension),
    *(write_r_table, write_r_table_with_tabs, write_r_table_with_default_header),
    *(write_unquoted_r_table, write_embedded_parquet_without_ids),
]


def save_corpus(directory, write, seed):
    """Return the path of a random corpus in the format of `write`, and its captions by file."""
    corpus = make_corpus(seed, max_captions=1 if write is write_page else 3)
    directory.mkdir()
    for name in corpus:
        (directory / name).write_bytes(make_jpeg(int(name[:3])))
    return write(directory, corpus), corpus


def list_pairs(corpus):
    return [(make_jpeg(int(name[:3])), text) for name in corpus for text in corpus[name]]


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def check_score(directory, path, corpus):
    """ROUGE-L is 100 only if each image's prediction is one of its references."""
    last_captions = {name: texts[-1] for name, texts in corpus.items()}
    predictions = write_text(directory / "predictions.json", json.dumps(last_captions))
    result = json.loads(run_command("score", path, predictions, "--metrics", "ROUGE_L", "--json"))
    assert result["images"] == len(corpus)
    assert result["metrics"]["ROUGE_L"]["value"] == pytest.approx(100)


def check_stats(path, corpus):
    captions = [text for texts in corpus.values() for text in texts]
    (result,) = json.loads(run_command("stats", path, "--tokenize", "never", "--json"))["corpora"]
    assert (result["pairs"], result["unreadable"]) == (len(captions), 0)
    assert result["top_tokens"] == Counter(" ".join(captions).split())


def check_curate(directory, path, corpus):
    rules = ",".join(Preset.load("cc12m").rules)
    run_command("curate", path, "--skip", rules, "--workers", 1, "--out", directory / "curated")
    with tarfile.open(directory / "curated/kept/00000.tar") as tar:
        files = {member.name: tar.extractfile(member).read() for member in tar}
    keys = [name.removesuffix(".txt") for name in files if name.endswith(".txt")]
    pairs = [(files[f"{key}.jpg"], files[f"{key}.txt"].decode()) for key in keys]
    assert pairs == list_pairs(corpus)


def check_recall(directory, path, corpus):
    """The embeddings are one-hot, so R@1 is 100 only if each caption is paired with its image."""
    images = np.eye(len(corpus))
    texts = images.repeat([len(captions) for captions in corpus.values()], axis=0)
    np.savez(directory / "embeddings.npz", images=images, texts=texts)
    options = ["--image-order", "first-caption", "--out", directory / "recall", "--json"]
    result = json.loads(run_command("recall", directory / "embeddings.npz", path, *options))
    assert result["metrics"]["R@1"]["value"] == pytest.approx(100)


@pytest.mark.parametrize(("seed", "write"), list(enumerate(WRITERS)))
def test_every_command_reads_the_same_pairs(tmp_path, monkeypatch, seed, write):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 200)
    path, corpus = save_corpus(tmp_path / "corpus", write, seed)
    if write is not write_embedded_parquet_without_ids:
        check_score(tmp_path, path, corpus)
    check_stats(path, corpus)
    check_curate(tmp_path, path, corpus)
    check_recall(tmp_path, path, corpus)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("write", WRITERS)
def test_commands_that_need_a_model_get_the_same_pairs(tmp_path, monkeypatch, write, seed):
    """`--corpus` trains on `open_corpus`, and `recall` embeds `open_retrieval_set`."""
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 10 ** (seed + 2))
    path, corpus = save_corpus(tmp_path / "corpus", write, seed)
    for samples in (open_corpus(path), open_retrieval_set(path).samples()):
        assert [(s.image, text) for s in samples for text in s.captions] == list_pairs(corpus)
