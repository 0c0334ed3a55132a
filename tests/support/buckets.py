"""A real S3 server, SeaweedFS, on loopback ports. Its clients get only dummy credentials."""

import json
import os
import shutil
import subprocess
import uuid
from contextlib import suppress

import pytest

from auditor.core import buckets
from tests.support.environment import ROOT, require
from tests.support.servers import free_port, until

KEY, SECRET = "dummy-key-id", "dummy-secret-key"


class Seaweed:
    program = shutil.which("weed") or shutil.which("weed", path=ROOT / ".tools/seaweedfs/bin")

    def __init__(self, folder):
        self._folder, self.port = folder, free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
        users = self._folder / "users.json"
        users.write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
        ports = {f"{s}.port{g}": free_port() for s in _SERVICES for g in ("", ".grpc")}
        options = ports | {"s3.port": self.port, "s3.port.iceberg": 0, "s3.config": users}
        options |= {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.ip.bind": "127.0.0.1"}
        options |= {"dir": self._folder, "master.telemetry": "false", "volume.max": 100}
        options |= {"master.volumeSizeLimitMB": 64, "master.peers": "none"}
        options |= {"filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"}
        command = [self.program, "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]
        with (self._folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._folder)
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )

        def takes_objects():
            assert self.process.poll() is None, (self._folder / "log").read_text()
            with suppress(BotoCoreError, ClientError):
                self.client.create_bucket(Bucket="runs")
            with suppress(BotoCoreError, ClientError):
                return self.client.put_object(Bucket="runs", Key="ready", Body=b"x")

        try:
            until(takes_objects, every=0.2)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def put(self, url, content):
        self.client.put_object(Bucket="runs", Key=url.removeprefix("s3://runs/"), Body=content)

    def upload(self, folder, url, skip=()):
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            if (name := str(file.relative_to(folder))) not in skip:
                self.put(f"{url}/{name}", file.read_bytes())
        return url


_SERVICES = ("master", "volume", "filer", "s3")


def _point_at(server, patch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        patch.delenv(name)
    for name, value in server.environment.items():
        patch.setenv(name, value)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    require(Seaweed.program, "SeaweedFS")
    server = Seaweed(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        _point_at(server, patch)
        buckets._system.cache_clear()
        with server:
            yield server
        buckets._system.cache_clear()


@pytest.fixture
def prefix(s3):
    """The URL of an empty folder."""
    return f"s3://runs/{uuid.uuid4().hex}"
