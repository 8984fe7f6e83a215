"""A host for each party, inside one sandbox: its own network namespace, and sight of its own files only."""

import re
import shutil
import time
from dataclasses import replace

from finer_core.corpus.formats.jsonl import write_jsonl
from tests.learning.tiny import RECIPE, notes, save_encoder
from tests.manual.page import EACH, letters

HOSPITALS = ("north", "south", "east", "west")
BASE_MODEL = "google-bert/bert-base-cased"
_TYPES = {"CITY": "NAME", "DRUG": "DRUG", "SIGN": "DISEASE"}

# Settings for a tiny encoder on a busy machine. The page's commands are not touched.
VARIABLES = {
    "HF_HUB_OFFLINE": 1,
    "FINER_AGGREGATOR_TASKS__MIN_ROUNDS": 1,
    "FINER_NODE_LEARNER__THREADS": 1,
    "FINER_NODE_LEARNER__YIELD_CPU": "false",
    "FINER_NODE_TAGGER__THREADS": 1,
    **{
        f"FINER_AGGREGATOR_RECIPE__{name.upper()}": value
        for name, value in RECIPE.model_dump(exclude_unset=True).items()
    },
}


class Consortium:
    def __init__(self, box, folder):
        self.box, self.folder = box, folder
        self.printed, self.fingerprint, self.services = [], "", {}
        (folder / "home").mkdir()
        self._wire()
        self._furnish()

    def follow(self, steps, hospitals):
        for step in steps:
            for party in hospitals if step.who == EACH else [step.who]:
                command = step.command.replace("north", party) if step.who == EACH else step.command
                self._deliver(party, command)
                self.run(party, command)

    def run(self, party, command, *, status=0):
        if re.match(r"finer \w+ run ", command):
            return self._serve(party, command)
        output = self.box.run(*self._on(party, command), status=status)
        print(f"{party}$ {command}\n{output}")
        self.printed.append((party, command, output))
        if told := re.search(r"read out yours: ([0-9a-f-]+)", output):
            self.fingerprint = told[1]
        return output

    def said(self, party, words):
        """What the party's last command with these words printed."""
        return [output for who, command, output in self.printed if who == party and words in command][-1]

    def wait_for_log(self, party, words):
        self._wait(party, lambda: words in (self.folder / f"{party}.log").read_text())

    def wait_for_charter(self, hospitals):
        hosts = self.folder / "hosts"
        newest = (hosts / "steward/steward/charter.txt").read_bytes()
        for name in hospitals:
            held = hosts / name / name / "identity/charter.txt"
            self._wait(name, lambda held=held: held.read_bytes() == newest)

    def _wait(self, party, condition):
        log, deadline = self.folder / f"{party}.log", time.monotonic() + 300
        while not condition():
            assert self.services[party].poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)

    def _serve(self, party, command):
        with (self.folder / f"{party}.log").open("w") as log:
            self.services[party] = self.box.start(*self._on(party, command), stdout=log)
        if party == "aggregator":
            self.wait_for_log(party, '"listening"')

    def _on(self, party, command):
        home, hosts = self.folder / "home", self.folder / "hosts"
        script = f"mount --bind {hosts / party} {home}; mount -t tmpfs none {hosts}; cd {home}; {command}"
        variables = f"HOME={home}", f"FINGERPRINT={self.fingerprint}"
        return "ip", "netns", "exec", party, "env", *variables, "bash", "-eo", "pipefail", "-c", script

    def _deliver(self, party, command):
        """Bring the files that the command names, as the page's table of files says."""
        for letter in letters():
            for hospital in HOSPITALS:
                sender, receiver = (
                    hospital if who == EACH else who for who in (letter.sender, letter.receiver)
                )
                file, saved_as = (name.replace("north", hospital) for name in (letter.file, letter.saved_as))
                if receiver == party and saved_as in command.split():
                    shutil.copy(
                        self.folder / "hosts" / sender / file, self.folder / "hosts" / party / saved_as
                    )

    def _wire(self):
        """The steward has no link at all. The others hang on a switch that leads nowhere else."""
        names, script = (
            ["127.0.0.1 localhost"],
            ["mount -t tmpfs none /run", "ip link add switch up type bridge"],
        )
        for party in ("steward", "aggregator", *HOSPITALS):
            (self.folder / "hosts" / party).mkdir(parents=True)
            script += [f"ip netns add {party}", f"ip -n {party} link set lo up"]
        for number, party in enumerate(("aggregator", *HOSPITALS), start=1):
            names.append(f"192.0.2.{number} {party.replace('aggregator', 'hub')}.example.org")
            script += [
                f"ip link add {party} master switch up type veth peer eth0 netns {party}",
                f"ip -n {party} address add 192.0.2.{number}/24 dev eth0",
                f"ip -n {party} link set eth0 up",
            ]
        (self.folder / "names").write_text("\n".join(names) + "\n")
        script.append(f"mount --bind {self.folder / 'names'} /etc/hosts")
        self.box.prepare("; ".join(script))

    def _furnish(self):
        """The steward and the aggregator find the base model in the hub's cache. No hospital has it."""
        encoder = save_encoder(self.folder / "encoder").folder
        for party in ("steward", "aggregator"):
            cache_model(encoder, self.folder / "hosts" / party, BASE_MODEL)
        for seed, hospital in enumerate(HOSPITALS):
            folder = self.folder / "hosts" / hospital
            write_jsonl(folder / "notes.jsonl", page_notes(seed, "CITY", "DRUG"))
            write_jsonl(folder / "diseases.jsonl", page_notes(100 + seed, "SIGN"))


def cache_model(encoder, home, name):
    """Put `encoder` where the user of `home` finds the hub's model `name`."""
    cached = home / ".cache/huggingface/hub" / f"models--{name.replace('/', '--')}"
    shutil.copytree(encoder, cached / "snapshots" / ("0" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0" * 40)


def page_notes(seed, *types):
    for note in notes(150, seed=seed, types=types, mentioning=tuple(_TYPES)):
        spans = tuple(replace(span, type=_TYPES[span.type]) for span in note.spans)
        yield replace(note, spans=spans, types=frozenset(_TYPES[name] for name in types))
