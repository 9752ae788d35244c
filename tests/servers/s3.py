import json
import os
import uuid
from pathlib import Path

from pyarrow import fs

from servers.process import HOST, Server, accepts, free_port, installed

KEY, SECRET, REGION = "ewabeam-test-key", "ewabeam-test-secret", "us-east-1"


class S3(Server):
    """SeaweedFS with its S3 gateway, which checks each request's signature."""

    def __init__(self, folder):
        super().__init__(folder)
        self.endpoint = f"http://{self.address}"
        self.identities = self.folder / "identities.json"
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        user = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        self.identities.write_text(json.dumps({"identities": [user]}))
        self.ports = {"s3.port": self.port, "s3.port.grpc": free_port()}
        for part in ("master", "volume", "filer"):
            self.ports |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}

    @property
    def settings(self):
        """All that a client needs, so that it asks no file and no metadata service."""
        return {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def command(self):
        return [
            installed("seaweedfs") / "weed",
            "server",
            "-s3",
            f"-dir={self.folder}",
            f"-ip={HOST}",
            f"-ip.bind={HOST}",
            "-master.telemetry=false",
            f"-s3.config={self.identities}",
            "-s3.port.iceberg=0",
            "-master.raftHashicorp",
            "-master.electionTimeout=1s",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=1000",
            "-volume.minFreeSpace=0",
            "-volume.preStopSeconds=0",
            *(f"-{name}={port}" for name, port in self.ports.items()),
        ]

    def ready(self):
        return all(map(accepts, self.ports.values()))

    def kill(self):
        super().kill()
        for port in self.ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()

    def client(self):
        """Call it with `settings` in the environment."""
        assert os.environ.get("AWS_EC2_METADATA_DISABLED") == "true"
        return fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=REGION,
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )

    def new_bucket(self):
        self.client().create_dir(name := f"bucket-{uuid.uuid4().hex[:12]}")
        return name
