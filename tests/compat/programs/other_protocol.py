"""The released `finer`, but speaking a protocol that no release does.

As an aggregator it offers only that one. As a node it answers with that one, whatever it is offered.
"""

import sys

from finer.cli.main import main
from finer.runtime import wire

wire.PROTOCOL = 9999

if sys.argv[1] == "node":
    from finer.learner.participant import Participant

    check_in = Participant._check_in

    def as_if_offered(self, request):
        request.protocols.append(wire.PROTOCOL)
        return check_in(self, request)

    Participant._check_in = as_if_offered

main()
