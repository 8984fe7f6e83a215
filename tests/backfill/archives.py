"""Archives to tag, and what a backfill leaves."""

import json
import random
import time
from dataclasses import asdict

from typer.testing import CliRunner

from benchmarks.tagbench.process import running_tagger
from finer.cli.main import build
from finer.client import Client
from finer_core.errors import FinerError

MARKER = "Xylomarker"
AWKWARD = [
    "",
    " \n",
    "🙂 Oriel Vask has gout",
    'She said "Oriel Vask", twice;\r\nthen\ttorvexin | Co-Zelvamol 2.5mg/5mL\n',
    "Zoe\u0301 Quorn\u2028Oriel\fVask [SEP]",
    "Stable. " * 600 + "Oriel Vask",
]


def make_notes(count):
    rng = random.Random(0)
    words = ["Oriel Vask", "torvexin", "word", "Stable.", "Zoe Quorn", MARKER]
    texts = AWKWARD + [
        " ".join(rng.choices(words, k=rng.randint(1, 12))) for _ in range(count - len(AWKWARD))
    ]
    return {f"n{number:05}": text for number, text in enumerate(texts)}


def write_jsonl(path, notes):
    path.write_text("".join(json.dumps({"id": name, "text": text}) + "\n" for name, text in notes.items()))
    return path


def backfill(source, model, out, *flags, status=0):
    """Run the command in this process, and return what it printed."""
    arguments = ["backfill", source, "--model", model, "--out", out, "--threads", 1, *flags]
    result = CliRunner().invoke(build("backfill"), list(map(str, arguments)))
    if isinstance(result.exception, FinerError):
        raise result.exception
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


def shard_files(out):
    return sorted(out.glob("shards/part-*.jsonl"))


def written(out):
    return [json.loads(line) for path in shard_files(out) for line in path.read_text().splitlines()]


def failures(out):
    return [json.loads(line) for line in (out / "failures.jsonl").read_text().splitlines()]


def stamps(out):
    """Differs for a shard that is written again, even with the same bytes."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in shard_files(out)}


def without_source(records):
    return [{key: value for key, value in record.items() if key != "source"} for record in records]


def taggers_answers(release, notes, *requests):
    """For each request's options, a real tagger's answers in the shape of a shard's lines."""
    answers = []
    with running_tagger(release.folder, "--insecure", "--threads", 1) as tagger:
        tagger.wait_for(lambda: tagger.events("serving model"))
        with Client(tagger.address, insecure=True) as client:
            for options in requests:
                results = client.tag_stream(notes.values(), **options)
                answers.append([_line(*pair, options) for pair in zip(notes, results, strict=True)])
    return answers


def _line(name, result, options):
    entities = [asdict(entity) | {"score": round(entity.score, 4)} for entity in result.entities]
    line = {"id": name, "model_version": result.model_version, "entities": entities}
    return line | {"redacted_text": result.redacted_text} if "redaction" in options else line


def wait_for_shards(out, count, process):
    while len(list(out.glob("receipts/part-*"))) < count:
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.005)
