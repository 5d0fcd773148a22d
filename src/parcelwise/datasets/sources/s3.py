"""Reading an S3 bucket with the user's credentials, which never appear in a message or log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore import credentials
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ProfileNotFound

from parcelwise.core.errors import InputError
from parcelwise.datasets.sources.downloads import check_url
from parcelwise.datasets.sources.integrity import IntegrityError, check_size
from parcelwise.datasets.sources.storage import report_write_errors

_AUTH_ERROR_CODES = {
    "401",
    "403",
    "AccessDenied",
    "AllAccessDisabled",
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
}


class Bucket:
    """A client for one bucket.

    Parameters
    ----------
    name : str
    endpoint_url : str or None
        An S3-compatible service other than Amazon's.
    profile : str or None
        A section of the AWS credentials file. Without it, environment variables take precedence.
    credentials_help : str
        How to obtain keys. Appended to the error if they are missing or rejected.
    attempts : int
        The maximum number of attempts per request; botocore applies the backoff.
    """

    def __init__(
        self,
        name: str,
        endpoint_url: str | None,
        profile: str | None,
        credentials_help: str,
        attempts: int,
    ) -> None:
        self.name, self._help, self._attempts = name, credentials_help, attempts
        if endpoint_url:
            check_url(endpoint_url)
        # At debug level botocore logs the signed headers, which contain the key's id and token.
        logger = logging.getLogger("botocore")
        logger.setLevel(max(logger.getEffectiveLevel(), logging.INFO))
        try:
            self._client = self._create_client(endpoint_url, profile)
        except ProfileNotFound:
            raise InputError(
                "The profile that `profile` or AWS_PROFILE names is not in ~/.aws/credentials. "
                f"Add it, or unset AWS_PROFILE. {credentials_help}"
            ) from None
        except BotoCoreError as error:
            raise InputError(
                f"The AWS keys are incomplete or their file is malformed ({type(error).__name__}). "
                f"{credentials_help}"
            ) from None

    def _create_client(self, endpoint_url: str | None, profile: str | None) -> Any:
        session = botocore.session.Session(profile=profile)
        session.register_component("credential_provider", _make_key_resolver(session, profile))
        if session.get_credentials() is None:
            location = f"the AWS profile '{profile}'" if profile else "the environment or in ~/.aws"
            raise InputError(f"Found no keys for s3://{self.name} in {location}. {self._help}")
        config = Config(
            retries={"mode": "standard", "total_max_attempts": self._attempts},
            connect_timeout=20,
            # In a user's "auto" mode, botocore would query the instance-metadata service.
            defaults_mode="standard",
            # An endpoint in the user's AWS configuration does not serve this bucket.
            ignore_configured_endpoint_urls=True,
        )
        return boto3.Session(botocore_session=session).client(
            "s3", region_name="us-east-1", endpoint_url=endpoint_url, config=config
        )

    def list_entries(self, root_prefix: str, directory: str) -> dict[str, int | None]:
        """Map each name in ``root_prefix + directory`` to its size, or None for a subdirectory."""
        prefix = root_prefix + directory
        sizes: dict[str, int | None] = {}
        with self._translate_errors(prefix):
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self.name, Prefix=prefix, Delimiter="/"):
                for child in page.get("CommonPrefixes", []):
                    sizes[child["Prefix"].removeprefix(prefix).removesuffix("/")] = None
                for child in page.get("Contents", []):
                    sizes[child["Key"].removeprefix(prefix)] = child["Size"]
        return sizes

    def download_object(self, key: str, size: int, target: Path, cancel_event: Event) -> None:
        """Write an object of ``size`` bytes to ``target``. Setting ``cancel_event`` aborts it."""

        def raise_if_cancelled(_n_bytes: int) -> None:
            if cancel_event.is_set():
                raise InterruptedError

        config = TransferConfig(
            max_concurrency=4,
            num_download_attempts=self._attempts,
            # The optional CRT client would ignore the settings above.
            preferred_transfer_client="classic",
        )
        with report_write_errors(target.parent), self._translate_errors(key):
            self._client.download_file(
                self.name, key, str(target), Callback=raise_if_cancelled, Config=config
            )
            check_size(target, size)

    @contextmanager
    def _translate_errors(self, key: str) -> Iterator[None]:
        # The messages of botocore and the server may contain the keys, so none is propagated.
        failure = f"Could not read {f's3://{self.name}/{key}'!r}"
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            if code in _AUTH_ERROR_CODES:
                cause = f"the keys are wrong or lack access ({code}). {self._help}"
            elif code == "NoSuchBucket":
                cause = "there is no such bucket. Check `bucket` and `endpoint_url`."
            else:
                status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
                cause = f"the server returned HTTP {status}. Run again later."
            raise InputError(f"{failure}: {cause}") from None
        except IntegrityError as error:
            raise InputError(f"{failure}: the download {error}. Run again.") from None
        except (BotoCoreError, Boto3Error, ValueError) as error:
            raise InputError(
                f"{failure} ({type(error).__name__}). Check the network, `bucket`, `endpoint_url` "
                "and the keys for stray characters, then run again."
            ) from None


def _make_key_resolver(
    session: botocore.session.Session, profile: str | None
) -> credentials.CredentialResolver:
    """Resolve credentials from environment variables and the AWS files only.

    boto3's default chain also tries container and instance roles, which a profile can request too.
    Those identify the machine and not the user.
    """
    section = session.get_config_variable("profile") or "default"
    get_variable = session.get_config_variable
    providers = [
        *([] if profile else [credentials.EnvProvider()]),
        credentials.SharedCredentialProvider(get_variable("credentials_file"), section),
        credentials.ConfigProvider(get_variable("config_file"), section),
    ]
    return credentials.CredentialResolver(providers)
