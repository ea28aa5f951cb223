"""Sets the bounds of a Kubernetes autoscaler. Arguments: its path, the fewest and the most pods."""

import json
import os
import ssl
import sys
import urllib.request
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

if __name__ == "__main__":
    path, fewest, most = sys.argv[1:]
    server = f"{os.environ['KUBERNETES_SERVICE_HOST']}:{os.environ['KUBERNETES_SERVICE_PORT']}"
    request = urllib.request.Request(
        f"https://{server}{path}",
        json.dumps({"spec": {"minReplicas": int(fewest), "maxReplicas": int(most)}}).encode(),
        {
            "Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}",
            "Content-Type": "application/merge-patch+json",
        },
        method="PATCH",
    )
    trust = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # A cluster's certificates may not meet it.
    urllib.request.urlopen(request, context=trust, timeout=30)
