"""The real process, with ONNX Runtime made to fail as a GPU does."""

from grpc import StatusCode

from benchmarks.tagbench.process import running_tagger
from finer.v1 import tagging_pb2 as pb
from tests.tagger.calls import SMALL, connected, found, refusal, request

# A window of 111 words fails once, like a lack of memory. One of 112 breaks the device for good.
FAULTY = """
from finer.cli.main import main
from finer_core.inference.session import Session

run, seen = Session.run, set()

def faulty(self, windows, lane=False):
    sizes = {len(window.first_pieces) for window in windows}
    seen.update(sizes)
    if 111 in sizes or 112 in seen:
        raise RuntimeError("CUDA failure near Quorn")
    return run(self, windows)

Session.run = faulty
main()
"""


def test_a_passing_failure_costs_its_batch_and_a_lasting_one_ends_the_process(release):
    flags = (*SMALL, "--precision", "fp32", "--batch-tokens", 128)
    with running_tagger(release.folder, *flags, program=("-c", FAULTY)) as tagger, connected(tagger) as stub:
        failed, fine = stub.Tag(request("Quorn " * 111, "Quorn", redaction=pb.REDACTION_MASK)).results
        assert (failed.error_code, found(failed), failed.redacted_text) == (
            pb.ERROR_CODE_MODEL_FAILED,
            [],
            "",
        )
        assert fine.redacted_text == "*****"
        assert refusal(stub.Tag, request("Quorn " * 112)).code() == StatusCode.UNAVAILABLE
        assert tagger.process.wait() == 1
        assert "Restart the tagger" in tagger.log.read_text()
        assert "Quorn" not in tagger.log.read_text() + failed.error
