"""S3 as an fsspec file system.

It is pyarrow's client, which mmflow has anyway. Unlike s3fs, it raises `OSError` for an outage.
"""

import io
import os
from typing import Any

import pyarrow as pa
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow import fs

_READ_AHEAD = 8 << 20  # bytes


def connect_to_s3(bucket: str) -> Any:
    """Return the file system of a bucket, with the keys and the server in the environment."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint or os.environ.get("AWS_ACCESS_KEY_ID"):
        # Only an instance's role is worth asking the cloud's metadata address for.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    client = fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
        request_timeout=60,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=5),
    )
    return _S3(client, skip_instance_cache=True)


class _S3(ArrowFSWrapper):
    """Where the wrapper's general methods would make many requests, or write half a file."""

    root_marker = ""

    def find(self, path: str, **_: Any) -> dict[str, Any]:
        listed = self.fs.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        return {
            info.path: {
                "type": "file" if info.is_file else "directory",
                "size": info.size,
                "mtime": info.mtime,
            }
            for info in listed
        }

    def open(self, path: str, mode: str = "rb") -> Any:
        return io.BufferedReader(self.fs.open_input_file(path), _READ_AHEAD)

    def put_file(self, file: str, path: str) -> None:
        # One write, which Ctrl-C cannot split: pyarrow would commit half an upload on closing.
        with pa.memory_map(file) as source:
            content = source.read_buffer()
        with self.fs.open_output_stream(path, compression=None) as stream:
            stream.write(content)
