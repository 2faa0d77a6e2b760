"""SeaweedFS as an S3 server on loopback."""

import json
import re
import secrets
import subprocess
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from support.programs import eventually, free_port, program

DOCS = Path(__file__).parents[2] / "docs"


class Seaweed:
    def __init__(self, folder):
        port = free_port()
        self.endpoint = f"http://127.0.0.1:{port}"
        # The others have only the rights that a bucket's policy gives them.
        rights = {"admin": ["Admin", "Read", "Write", "List", "Tagging"], "host": [], "operator": []}
        identities = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": f"{name}-secret"}], "actions": actions}
            for name, actions in rights.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        parts = ("master", "volume", "filer")
        options = [
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", f"-dir={folder}"),
            *(f"-{part}.port{kind}={free_port()}" for part in parts for kind in ("", ".grpc")),
            *("-s3", f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"),
            *(f"-s3.config={folder / 's3.json'}", "-master.telemetry=false", "-master.raftHashicorp"),
            *("-master.electionTimeout=1s", "-master.volumeSizeLimitMB=64", "-volume.max=1000"),
            *("-volume.preStopSeconds=0", "-volume.minFreeSpace=0"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        ]
        self._log = folder / "log"
        with self._log.open("w") as log:
            command = [program("weed"), "-logtostderr", "server", *options]
            self._process = subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log)
        self.admin = self.client("admin")
        eventually(self._stores, 120)

    def client(self, name):
        keys = {"aws_access_key_id": name, "aws_secret_access_key": f"{name}-secret", "region_name": "us-east-1"}
        config = Config(retries={"total_max_attempts": 1}, proxies={}, request_checksum_calculation="when_required")
        return boto3.Session(**keys).client("s3", endpoint_url=self.endpoint, config=config)

    def give_profile(self, machine, name):
        (machine.folder / ".aws").mkdir(exist_ok=True)
        keys = f"[default]\naws_access_key_id = {name}\naws_secret_access_key = {name}-secret\n"
        (machine.folder / ".aws/credentials").write_text(keys)

    def bucket(self, **options):
        name = f"bucket-{secrets.token_hex(4)}"
        self.admin.create_bucket(Bucket=name, **options)
        return name

    def address(self, bucket, options=""):
        return f"s3://{bucket}/backups?endpoint={self.endpoint}&region=us-east-1{options}"

    def apply_documented_policy(self, bucket):
        """The host's as it is printed, and the operator's as the page says to derive it."""
        printed = re.search(r"```json\n(.*?)```", (DOCS / "vaults.md").read_text(), re.DOTALL)[1]
        policy = json.loads(printed.replace("BUCKET", bucket).replace("PREFIX", "backups").replace("AGENT", "ada"))
        reading, writing = policy["Statement"]
        wider = writing | {"Action": [*writing["Action"], "s3:DeleteObject"], "Resource": reading["Resource"][1]}
        policy["Statement"] = [
            statement | {"Principal": f"arn:aws:iam::000000000000:user/{name}"}
            for name, statement in (("host", reading), ("host", writing), ("operator", reading), ("operator", wider))
        ]
        self.admin.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))
        eventually(lambda: _succeeds(lambda: self.client("host").list_objects_v2(Bucket=bucket, Prefix="backups/ada/")))

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _stores(self):
        assert self._process.poll() is None, self._log.read_text()
        return _succeeds(lambda: self.admin.put_object(Bucket=self.bucket(), Key="ready", Body=b"ready"))


def _succeeds(request):
    try:
        return request()
    except (BotoCoreError, ClientError):
        return False
