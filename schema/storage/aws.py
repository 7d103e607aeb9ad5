"""`AWS_PROFILE` and ~/.aws, which obstore does not read by itself."""

import os
from datetime import UTC, datetime, timedelta
from typing import Any

from ..errors import require

_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_ASK_AGAIN = timedelta(minutes=10)  # botocore renews temporary keys a quarter of an hour before they expire.


def profile_options(url: str) -> dict[str, Any]:
    """Arguments for obstore's `from_url`. As in AWS's own tools, a variable has the say over the profile."""
    variables = os.environ
    has_files = any(os.path.isfile(os.path.expanduser(variables.get(n, path))) for n, path in _FILES.items())
    has_keys = variables.get("AWS_ACCESS_KEY_ID") or variables.get("AWS_SKIP_SIGNATURE")
    if not url.startswith(("s3://", "s3a://")) or not (variables.get("AWS_PROFILE") or (has_files and not has_keys)):
        return {}
    session = require("botocore.session", "s3", "Reading AWS profiles").Session()
    faults = require("botocore.exceptions", "s3", "Reading AWS profiles")
    try:
        profile, credentials = session.get_scoped_config(), None if has_keys else session.get_credentials()
        if credentials:
            credentials.get_frozen_credentials()
    except (faults.BotoCoreError, faults.ClientError) as error:
        raise PermissionError(f"{url}: {str(error).rstrip('.')}. Check AWS_PROFILE and the files in ~/.aws.") from None

    def provide() -> dict[str, Any]:
        access, secret, token = credentials.get_frozen_credentials()[:3]  # pyright: ignore[reportOptionalMemberAccess]
        expiry = datetime.now(UTC) + _ASK_AGAIN
        return {"access_key_id": access, "secret_access_key": secret, "token": token, "expires_at": expiry}

    options: dict[str, Any] = {"credential_provider": provide} if credentials else {}
    if "region" in profile and not {"AWS_REGION", "AWS_DEFAULT_REGION"} & variables.keys():
        options["region"] = profile["region"]
    if "endpoint_url" in profile and not any(name.startswith("AWS_ENDPOINT") for name in variables):
        options["endpoint"] = profile["endpoint_url"]
    return options
