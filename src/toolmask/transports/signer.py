"""Signs repeated POSTs to one AWS URL with Signature Version 4.

A request makes up to six, and botocore's signer, which works everything out anew for each, would
take a tenth of its processor time. A test holds the two to the same signatures.
"""

import hashlib
import hmac
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import httpx2
from botocore.utils import normalize_url_path

from toolmask.core.threads import needs_thread

_ALGORITHM = "AWS4-HMAC-SHA256"


class Signer:
    def __init__(self, url: str, service: str, region: str, credentials: Any) -> None:
        """The URL has no query. The credentials are botocore's, which renew themselves."""
        parts = httpx2.URL(url)
        self._host = parts.netloc.decode()
        self._path = quote(normalize_url_path(parts.raw_path.decode()), safe="/~")
        self._scope, self._credentials = f"{region}/{service}/aws4_request", credentials

    def signed(self, headers: Mapping[str, str], content: bytes) -> dict[str, str]:
        """All the headers to send."""
        if getattr(self._credentials, "refresh_needed", bool)():
            needs_thread()
        keys = self._credentials.get_frozen_credentials()
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        sent = {name.lower(): text for name, text in headers.items()}
        sent |= {"host": self._host, "x-amz-date": now}
        if keys.token:
            sent["x-amz-security-token"] = keys.token
        names = sorted(sent.keys() - {"user-agent"})  # A proxy may change that.
        lines = "".join(f"{name}:{' '.join(sent[name].split())}\n" for name in names)
        listed, scope = ";".join(names), f"{now[:8]}/{self._scope}"
        request = f"POST\n{self._path}\n\n{lines}\n{listed}\n{_sha256(content)}"
        text = f"{_ALGORITHM}\n{now}\n{scope}\n{_sha256(request.encode())}"
        signature = hmac.digest(_key(keys.secret_key, scope), text.encode(), "sha256").hex()
        fields = f"{keys.access_key}/{scope}, SignedHeaders={listed}, Signature={signature}"
        return sent | {"authorization": f"{_ALGORITHM} Credential={fields}"}


@lru_cache(maxsize=8)
def _key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
