"""The images' health check: fails unless /healthz answers on each of HEALTH_PORTS.

It asks whether the process is alive, not whether it is ready: a tagger with no model yet is well.
"""

import os
import sys
from http.client import HTTPConnection, HTTPException

for port in os.environ["HEALTH_PORTS"].split():
    connection = HTTPConnection("127.0.0.1", int(port), timeout=5)
    try:
        connection.request("GET", "/healthz")
        status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        sys.exit(f"port {port}: {error}")
    if status != 200:
        sys.exit(f"port {port}: status {status}")
