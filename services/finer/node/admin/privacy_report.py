"""`finer node report`: one page for the privacy officer, from the node's charter, settings and records."""

from datetime import UTC, datetime
from textwrap import fill

from finer.node.admin.release_status import serving_lines, serving_status
from finer.node.admin.status import privacy_lines, privacy_status
from finer.node.admin.weaknesses import weaknesses
from finer.node.privacy.budget import dp_config
from finer.node.storage.directory import NodeDirectory
from finer_core.privacy.config import Budget
from finer_core.trust.audit import read_verified


def report(home: NodeDirectory) -> str:
    """Write the privacy report in Markdown, which also reads as plain text.

    It holds no note text and no ids.
    """
    charter, dp = home.charter, dp_config(home)
    budget = dp.budget if dp else None
    audited = [entry for entry, _ in read_verified(home.audit().path, home.identity.public_key)]
    suggested = [entry.fields["notes"] for entry in audited if entry.event == "notes_suggested"]
    sections = {
        "What leaves this site": _leaving(home, budget, suggested),
        "Policy in force": _policy(home, budget),
        "What is served": _served(home),
        "Privacy spent": _spent(home),
        "What is kept": _kept(home, budget, [entry.event for entry in audited]),
        "Weaker than at a new site": [
            f"{found[0].upper()}{found[1:]}. {remedy}" for found, remedy in weaknesses(home)
        ]
        or ["Nothing was found."],
        "Remaining risks": _risks(home, budget, suggested),
    }
    lines = [
        f"# Privacy report: {home.identity.name} in {charter.name}",
        "",
        f"Made on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC from {home.settings_file} and version "
        f"{charter.version} of the charter, which expires on {charter.expires:%Y-%m-%d}.",
    ]
    for title, points in sections.items():
        lines += ["", f"## {title}", "", *(f"- {point}" for point in points)]
    return "\n".join(
        fill(
            line,
            100,
            subsequent_indent="  " * line.startswith("- "),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in lines
    )


def _leaving(home: NodeDirectory, budget: Budget | None, suggested: list[int]) -> list[str]:
    settings, floor = home.settings, home.charter.privacy
    route = ", through the configured proxy" if settings.proxy else ""
    fewest = max(floor.fewest_to_hide, settings.policy.min_sites)
    scores = "; a vote on a change of text; the gate's verdict and hold-out counts"
    masked = (
        "a model update with noise added; the types declared with --covers; whether anything was imported "
        "since the last model. The vote on a change of text, the gate's verdict and hold-out counts are "
        "withheld"
        if budget
        else "a model update; the number of words trained on; the types annotated; whether there are new "
        f"examples{'' if settings.policy.withhold_scores else scores}"
    )
    points = [
        "No note text, and no patient or document id.",
        f"The learner dials {settings.aggregator} over mutual TLS{route}.",
        f"Masked, and unmasked only as a total over at least {fewest} sites: {masked}.",
        "A type's rows of the update, and its hold-out counts, are hidden only among its annotators. "
        + (
            f"Every total holds them from at least {floor.min_sites_per_type} such sites, or from none. "
            "For that, this site shows the aggregator and the other sites which types it annotates."
            if floor.enforce_type_floor
            else "The charter lets a total hold them from this site alone."
        ),
        "In the clear: this site's name, the features of its release of FINER, when it answers, and a "
        "fixed code when it declines a step"
        + (
            "; the noise of each private round, the charter's version and, sealed, the audit log's head."
            if budget
            else "."
        ),
        "Handed back, so that a restored aggregator can catch up: its own ticket, model cards and weights, "
        "and the charter. Which ones does not depend on this site's notes.",
    ]
    if suggested:
        points.append(
            f"NOTE TEXT HAS LEFT THE SEALED STORE: `finer node suggest` ran {len(suggested):,} time(s), and "
            f"wrote {sum(suggested):,} notes, with their ids and patients, to unsealed files on this host. "
            "No forgetting reaches those files, or the annotation tool that they went into."
        )
    if home.journal.serving.state().paused:
        points.append("This site is PAUSED: nothing masked leaves it until `finer node pause --off`.")
    return points


def _policy(home: NodeDirectory, budget: Budget | None) -> list[str]:
    charter, settings = home.charter, home.settings
    floor, policy, tagger = charter.privacy, settings.policy, settings.tagger
    if tagger.insecure:
        access = "in PLAIN TEXT, from anyone who can reach that address"
    elif not tagger.tls_cert:
        access = "once it is given TLS files; until then it does not start"
    else:
        access = "over TLS, " + ("from clients with a certificate" if tagger.client_ca else "from ANY client")
    surrogates = (
        f"Whoever has {tagger.surrogate_key} and a patient's id can undo that patient's date shift, and test "
        "guesses at names. No backup holds that key."
    )
    return [
        f"Differential privacy: {budget or 'OFF'}. The charter asks for "
        f"{floor.dp or 'none'}; this site for {policy.dp.budget or 'none'}.",
        f"The charter lists {len(charter.sites)} sites. A sum hides this site from the aggregator and up to "
        f"{floor.max_colluders} other site(s) together. A type is learned once {floor.min_sites_per_type} "
        "site(s) annotate it.",
        f"At most {policy.max_updates_per_model} updates leave for one model, and at most "
        f"{policy.max_rounds_per_day} updates and as many polls in 24 hours.",
        f"This site weighs at most {policy.max_weight:,} words in the mean of the updates."
        if policy.max_weight
        else "Only the aggregator caps this site's weight in the mean of the updates.",
        _plan_limits(home),
        f"The tagger takes notes on {' and '.join(tagger.addresses)} {access}. It stores none of them.",
        *[surrogates] * bool(tagger.surrogate_key),
    ]


def _plan_limits(home: NodeDirectory) -> str:
    policy = home.settings.policy
    limits = [f"{name} from {ends[0]:g} to {ends[1]:g}" for name, ends in policy.recipe if ends]
    limits += [f"at least {policy.min_steps} steps without a budget"] * bool(policy.min_steps)
    limits += ["the same tensors in every round"] * policy.fixed_layout
    return f"Whatever a plan asks, training keeps to: {'; '.join(limits) or 'no limit of this site'}."


def _served(home: NodeDirectory) -> list[str]:
    gate = home.settings.gate
    return [
        *(f"{line.strip()}." for line in serving_lines(serving_status(home))),
        "A model that passes this site's gate is served "
        + ("once the operator promotes it." if gate.promotion == "manual" else "at once, unless pinned."),
        "The aggregator can take this site back to an earlier model, which may redact less."
        if gate.follow_rollbacks
        else "A model that the aggregator rolls back to must pass the gate like any other.",
    ]


def _spent(home: NodeDirectory) -> list[str]:
    sent = sum(home.journal.updates.count_by_unit().values())
    return [
        f"Updates that have left this site: {sent}.",
        *map(str.strip, privacy_lines(privacy_status(home))),
    ]


def _kept(home: NodeDirectory, budget: Budget | None, entries: list[str]) -> list[str]:
    counts, policy = home.examples.counts(), home.settings.policy
    retention = (
        "until `finer node forget` removes them"
        if policy.keep_examples == "always"
        else "until the task that learned them closes; the hold-out stays"
    )
    return [
        f"{counts.training:,} notes for training and {counts.holdout + counts.set_aside:,} held out or "
        f"set aside, sealed with AES-256-GCM under {home.sealer.key_file}.",
        f"Of those held out, {counts.gold:,} are the site's own gold set, which never trains.",
        f"Training notes are kept {retention}.",
        f"{counts.unannotated:,} unannotated notes are sealed likewise, and kept until `finer node forget` "
        f"removes them. They {'stay out of training' if budget else 'train whenever a task adds types'}.",
        f"Review is {'on' if policy.review and not budget else 'off'}. "
        f"Sealed language models of earlier notes: {len(home.journal.replay.generators())}.",
        f"Backups made: {entries.count('backup_made')}, the last {home.last_backup() or 'never'}; restores: "
        f"{entries.count('restored')}. A backup holds the notes and this site's private keys, sealed and "
        "authenticated. One made by release 0.1.0 is not authenticated, and has the keys in the clear.",
        f"Models made outside this folder, which no forgetting reaches: {entries.count('trained_alone')} "
        f"trained by `finer train` with no privacy budget, and {entries.count('model_exported')} exported.",
        f"The audit log's chain is intact. Entries: {len(entries):,}; requests to forget: "
        f"{entries.count('notes_forgotten')}; key rotations: {entries.count('key_rotated')}.",
    ]


def _risks(home: NodeDirectory, budget: Budget | None, suggested: list[int]) -> list[str]:
    floor = home.charter.privacy
    if budget:
        risks = [
            f"Epsilon bounds what updates show of one {budget.unit} at this site. A patient at several sites "
            "adds up their epsilons"
            + ("." if budget.unit == "patient" else ", and so does a patient with several documents."),
            "Epsilon does not cover how long any step takes, whether training meets the memory "
            "cap or fails, whether anything is left to train on, or that notes were added or forgotten.",
        ]
        if suggested:
            risks.append(
                "Before this budget, `finer node suggest` chose notes by comparing patients' notes. Epsilon "
                "does not cover what the choice of those notes shows of the others."
            )
    else:
        risks = [
            "Without differential privacy, a published model can memorise details of notes, and every "
            "site and the aggregator get that model.",
            "An aggregator that lies can learn this site's poll answers and its exact update, by comparing "
            "sums with and without it, or by crafting a model or a plan. From an update it may recover text.",
            "Smaller sites do not hide a larger one: a total is close to the update of a site with most of "
            "the weight. A policy.max_weight near the other sites' word counts lessens that.",
        ]
        if not home.settings.policy.withhold_scores:
            risks.append(
                "Sites under differential privacy withhold their scores. If all the others do, the poll's "
                "total is this site's own; policy.withhold_scores prevents that."
            )
    if split := home.examples.split_patients():
        risks.append(
            f"{split:,} patients may be stored twice, under ids that look alike. Each id has its own side "
            "of the hold-out, and its own privacy budget."
        )
    if not floor.enforce_type_floor:
        risks.append(
            f"If fewer than {floor.fewest_to_hide} sites in a sum annotate a type, as after a drop-out, the "
            "model's rows for it can show this site's change. The steward can rule that out with "
            "`finer steward privacy --enforce-type-floor`."
        )
    return [
        *risks,
        f"The aggregator with more than {floor.max_colluders} other site(s), or with the steward, can "
        "unmask this site's update.",
        "Models and releases on this host are not sealed. Whoever can read its memory, or both its folder "
        "and its key file, can read the notes.",
        "Forgetting a note does not remove it from published models or from backups. After the loss of "
        "this folder, a restore brings it back until it is forgotten again.",
        "No outside party has audited the protocol or its code.",
    ]
