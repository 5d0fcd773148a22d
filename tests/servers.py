"""Mock servers for NeuroVault and HCP's S3 bucket, on 127.0.0.1."""

import gzip
import json
import logging
import os
import re
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any
from unittest import mock
from urllib.parse import parse_qs, quote, unquote, urlsplit
from uuid import uuid4

ALWAYS = float("inf")


@contextmanager
def _run_server(server):
    thread = Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


@dataclass
class MockNeuroVault:
    """The server's content, its injected failures and its request log."""

    page_size: int
    url: str = ""
    records: dict = field(default_factory=dict)  # collection id -> image records
    files: dict = field(default_factory=dict)  # path on the server -> bytes
    requests: list = field(default_factory=list)  # paths, with their queries
    _failures: dict = field(default_factory=lambda: defaultdict(lambda: [None, 0]))

    def add_image(self, collection_id, path, **fields):
        """Serve a local image. Ids count from 1 over all collections unless `id` is set."""
        image_id = fields.get("id", 1 + sum(map(len, self.records.values())))
        content = Path(path).read_bytes()
        if Path(path).suffix != ".gz":
            content = gzip.compress(content, 1)
        url_path = f"/media/images/{collection_id}/map {image_id}.nii.gz"
        self.files[url_path] = content
        record = {
            "id": image_id,
            "url": f"{self.url}/images/{image_id}/",
            # As on the real site, file URLs have a different scheme from the server's.
            "file": self.url.replace("http:", "https:") + quote(url_path),
            "file_size": len(content),
            "collection_id": collection_id,
            "name": f"image {image_id}",
            "map_type": "Z map",
            "image_type": "statistic_map",
            "modality": "fMRI-BOLD",
            "is_valid": True,
            "not_mni": False,
            "contrast_definition": None,
        }
        self.records.setdefault(collection_id, []).append(record | fields)

    def get_url_path(self, image_id):
        """Return the URL path of an image's file."""
        return next(path for path in self.files if path.endswith(f"/map {image_id}.nii.gz"))

    @property
    def file_requests(self):
        return [path for path in self.requests if not path.startswith("/api/")]

    def fail_page(self, number=2, failure=502, times=1):
        """Inject a failure into the 1-based page `number` of the next collection requested."""
        self._failures[number] = [failure, times]

    def fail_file(self, file, failure, times=1):
        """Inject an HTTP status, "truncate" or replacement bytes for an image id or path."""
        url_path = file if isinstance(file, str) else self.get_url_path(file)
        self._failures[url_path] = [failure, times]

    def truncate_file(self, file, times=1):
        self.fail_file(file, "truncate", times)

    def remove_file(self, file):
        self.fail_file(file, 404, ALWAYS)

    def clear_failures(self):
        self._failures.clear()

    def handle_request(self, target):
        """Return the status, the body and the Content-Length."""
        self.requests.append(unquote(target))
        url_parts = urlsplit(target)
        if listing := re.fullmatch(r"/api/collections/(\d+)/images/", url_parts.path):
            key, body = self._build_page(int(listing[1]), parse_qs(url_parts.query))
        else:
            key = unquote(url_parts.path)
            body = self.files.get(key)
        failure = 404 if body is None else None
        if self._failures[key][1] > 0:
            self._failures[key][1] -= 1
            failure = self._failures[key][0]
        if failure == "truncate":
            return 200, body[: len(body) // 2], len(body)
        if isinstance(failure, int):
            body = f"<html><h1>Error {failure}</h1></html>".encode()
            return failure, body, len(body)
        body = body if failure is None else failure
        return 200, body, len(body)

    def _build_page(self, collection_id, query):
        if collection_id not in self.records:
            return None, None
        records = self.records[collection_id]
        limit = min(int(query.get("limit", [100])[0]), self.page_size)
        offset = int(query.get("offset", [0])[0])
        page_url = f"{self.url}/api/collections/{collection_id}/images/?limit={limit}&offset="
        page = {
            "count": len(records),
            "next": f"{page_url}{offset + limit}" if offset + limit < len(records) else None,
            "previous": f"{page_url}{max(offset - limit, 0)}" if offset else None,
            "results": records[offset : offset + limit],
        }
        return offset // limit + 1, json.dumps(page).encode()


@contextmanager
def run_neurovault_server(collections=None, *, files=None, page_size=4):
    """Serve collections, and other files at `url + "/" + name`.

    `collections` maps an id to dicts with a local `path` and any image fields, such as
    `name`, `contrast_definition` and `task`. `files` maps a name to a local path.
    """
    server = MockNeuroVault(page_size)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = server.handle_request(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with _run_server(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server.url:
        for collection_id, images in (collections or {}).items():
            server.records[collection_id] = []
            for image in images:
                server.add_image(collection_id, **image)
        for name, path in (files or {}).items():
            server.files[f"/{name}"] = Path(path).read_bytes()
        yield server


AWS_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "AKIAMADEUPFORTESTS00",
    "AWS_SECRET_ACCESS_KEY": "made-up-secret",
}


@dataclass
class MockS3:
    """A running bucket. `intercept(method, path)` may return an S3 error to respond with."""

    bucket: str
    url: str = ""
    client: Any = None
    requests: list = field(default_factory=list)  # (method, path)
    intercept: Any = None

    @property
    def settings(self):
        return {"endpoint_url": self.url, "bucket": self.bucket}

    @property
    def downloads(self):
        return [path for method, path in self.requests if method == "GET" and ".nii" in path]

    def put_object(self, key, content):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=content)


@contextmanager
def run_hcp_server(scans, *, bucket=None, prefix="HCP_1200"):
    """Serve `{subject: {run: local .nii.gz}}` from moto, in HCP's directory layout.

    A subject without a run, even `{subject: {}}`, is listed but has that run absent. Within the
    context, `os.environ` (inherited by subprocesses) has `AWS_CREDENTIALS` and no other
    AWS settings.
    """
    import boto3
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    # moto's buckets outlive its servers.
    s3_server = MockS3(bucket or f"hcp-{uuid4().hex[:8]}")
    moto = create_backend_app("s3")

    def handle_wsgi_request(request, start_response):
        call = request["REQUEST_METHOD"], request["PATH_INFO"]
        s3_server.requests.append(call)
        if not (error := s3_server.intercept and s3_server.intercept(*call)):
            return moto(request, start_response)
        status, code = error
        start_response(f"{status} Error", [("Content-Type", "application/xml")])
        # S3's errors may quote the key's id.
        message = request.get("HTTP_AUTHORIZATION")
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        return [] if call[0] == "HEAD" else [body.encode()]

    environment = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
    environment |= AWS_CREDENTIALS | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    wsgi_server = make_server("127.0.0.1", 0, handle_wsgi_request, threaded=True)
    with mock.patch.dict(os.environ, environment, clear=True), _run_server(wsgi_server) as url:
        s3_server.url = url
        keys = {name.lower(): value for name, value in AWS_CREDENTIALS.items()}
        s3_server.client = boto3.client("s3", "us-east-1", endpoint_url=s3_server.url, **keys)
        s3_server.client.create_bucket(Bucket=s3_server.bucket)
        for subject, runs in scans.items():
            s3_server.put_object(f"{prefix}/{subject}/release-notes/notes.txt", b"S1200")
            for run, path in runs.items():
                key = f"{prefix}/{subject}/MNINonLinear/Results/{run}/{run}.nii.gz"
                s3_server.put_object(key, Path(path).read_bytes())
        s3_server.requests.clear()
        yield s3_server
