"""What GetModel says, over any transport."""

import asyncio

from finer.tagger.service import TaggingService
from finer.v1 import tagging_pb2 as pb
from finer_core.release.scores import read_scores
from finer_core.text.scoring import Counts


async def describe_model(service: TaggingService) -> pb.GetModelResponse:
    """Describe the model being served. Raises RequestError if there is none yet."""
    engine, names, site = service.engine(), service.names, service.site
    scores = await asyncio.to_thread(read_scores, engine.release.folder)
    limits = {name: getattr(service.settings, name) for name in pb.Limits.DESCRIPTOR.fields_by_name}
    return pb.GetModelResponse(
        model_version=engine.release.version,
        types=names.shown,
        definitions=names.definitions,
        device=engine.session.device,
        precision=engine.session.precision,
        limits=pb.Limits(**limits),
        task=engine.release.manifest.task,
        reasons=engine.reasons,
        graph=engine.release.manifest.graph,
        windows=engine.release.manifest.windows,
        scores={names.types.name(key): _score(counts) for key, counts in scores.items()},
        rules_hash=site.rules.hash,
        surrogate_key_id=site.key.id if site.key else "",
    )


def _score(counts: Counts) -> pb.TypeScore:
    return pb.TypeScore(
        recall=counts.recall if counts.support else None,
        precision=counts.precision if counts.predicted else None,
        support=counts.support,
        predicted=counts.predicted,
        correct=counts.correct,
    )
